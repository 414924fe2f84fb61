//! The values to which a check confines a column.

use crate::card::Column;
use crate::sql::bind::{Term, bind_condition};

/// Of a check such as `status IN ('new', 'paid')`, on a type in which only the same spelling is equal.
pub fn values_listed_by(check: &str, column: &Column) -> Option<Vec<String>> {
    let is_exact = ["text", "character varying"].contains(&column.data_type.split('(').next()?)
        && column.collation.is_none();
    let Term::Operator(operator, tested, list) = bind_condition(check)? else {
        return None;
    };
    let tested = match &*tested {
        Term::Cast(inner, to) if to == "text" => inner,
        plain => plain,
    };
    let Term::List(items) = list.without_casts() else {
        return None;
    };
    if !is_exact || operator != "in" || tested.as_column()?.name != column.name {
        return None;
    }
    items
        .iter()
        .map(|item| item.constant().map(str::to_owned))
        .collect()
}
