//! The awkward values of one column, by its type and by what a statement does with it.

use super::oddity::{Kind, RestOfKey};
use super::trial::TrialStep;
use crate::analysis::listed_values::values_listed_by;
use crate::card::data_type::DataType;
use crate::card::{Card, Column, Constraint, Relation, name};
use crate::ledger::code;
use crate::rehearsal::INVENTED_ROWS;
use crate::sql::mentions::Mentions;
use crate::sql::quote_literal;
use crate::sql::token::mentions;

/// For text that has no limit of its own.
const LONG_TEXT: i64 = 5000;
/// Past an `integer`. The very largest value would also fail `n + 1`, which is no news to anyone.
const LARGE_NUMBER: i64 = 3_000_000_000;

pub fn longest_text(sizes: &[i64]) -> i64 {
    sizes.first().copied().unwrap_or(LONG_TEXT).min(LONG_TEXT)
}

/// The labels of an enum, or the words that a check lists, where they are more than the ordinary rows can hold.
pub fn values_of_a_long_list(column: &Column, table: &Relation, card: &Card) -> Vec<Kind> {
    let own_type = card.types.get(card.base_type(&column.data_type));
    let mut checks = table
        .constraints
        .values()
        .filter_map(Constraint::check_expression);
    let listed = own_type
        .and_then(|own| own.labels.clone())
        .or_else(|| checks.find_map(|check| values_listed_by(check, column)));
    let values = listed.filter(|values| values.len() as i64 > INVENTED_ROWS);
    let kind = |text: String| {
        let value = quote_literal(&text);
        Kind::Value {
            words: format!("the value {}", code(&value)),
            condition: format!("{} = {value}", name::sql(&column.name)),
            value,
        }
    };
    values.into_iter().flatten().map(kind).collect()
}

pub fn odd_values(column: &Column, table: &Relation, card: &Card, step: &TrialStep) -> Vec<Kind> {
    let spelled = name::sql(&column.name);
    let value = |value: &str, words: &str, test: &str| Kind::Value {
        value: value.to_owned(),
        words: words.to_owned(),
        condition: format!("{spelled} {test}"),
    };
    let numbers = |large| {
        vec![
            value("0", "a zero", "= 0"),
            value("-1", "a negative value", "< 0"),
            Kind::Large(large),
        ]
    };
    // A plain cast has no arithmetic that a very large value would upset.
    let mut retypings = step.statement.retypings().into_iter();
    let is_only_cast =
        retypings.any(|one| one.column == column.name && one.computed_from.is_none());
    let large = if is_only_cast {
        10i64.pow(18)
    } else {
        LARGE_NUMBER
    };
    let DataType { family, sizes, .. } = card.type_of(&column.data_type);
    match (family, sizes) {
        ("text" | "character" | "citext", sizes) => {
            let is_short = longest_text(&sizes) < 16;
            let (by_case, by_spaces) = if is_short {
                (["a", "A"], ["a", " a"])
            } else {
                (
                    ["ann@example.com", "Ann@example.com"],
                    ["bo@example.com", " bo@example.com"],
                )
            };
            let mut kinds = vec![
                Kind::OddText { key: None },
                value("''", "an empty string", "= ''"),
                Kind::Long(longest_text(&sizes)),
            ];
            // The count must also find two values that differ in both, where a statement takes both away.
            let does_both = [["lower", "upper"], ["trim", "btrim"]]
                .iter()
                .all(|functions| {
                    functions
                        .iter()
                        .any(|function| step.mentions.has_name(function))
                });
            for rest_of_key in rests_of_keys(column, table) {
                for (values, function, difference) in
                    [(by_case, "lower", "case"), (by_spaces, "trim", "spaces")]
                {
                    kinds.push(Kind::Lookalikes {
                        values,
                        expression: if does_both {
                            format!("lower(trim({spelled}))")
                        } else {
                            format!("{function}({spelled})")
                        },
                        difference,
                        rest_of_key: rest_of_key.clone(),
                    });
                }
            }
            kinds
        }
        ("smallint", _) => numbers(32_000),
        ("integer", _) => numbers(2_000_000_000),
        ("numeric", sizes) if !sizes.is_empty() => {
            let digits = (sizes[0] - sizes.get(1).unwrap_or(&0)).clamp(0, 18);
            numbers((10i64.pow(digits as u32) - 1).min(large))
        }
        ("bigint" | "numeric" | "real" | "double", _) => numbers(large),
        ("json" | "jsonb", _) => odd_documents(column, &step.mentions),
        ("array", _) => {
            let mut kinds = empty_lists(column, card, &step.mentions);
            if step.mentions.has_name("unnest") {
                kinds.push(Kind::Value {
                    value: format!("{spelled} || {spelled}"),
                    words: "an array that has an element twice".into(),
                    condition: format!("EXISTS (SELECT FROM unnest({spelled}) element GROUP BY element HAVING count(*) > 1)"),
                });
            }
            kinds
        }
        _ => Vec::new(),
    }
}

fn odd_documents(column: &Column, mentions: &Mentions) -> Vec<Kind> {
    let spelled = name::sql(&column.name);
    let mut kinds = Vec::new();
    for key in mentions.json_keys(&column.name) {
        kinds.push(Kind::Value {
            value: "'{}'".into(),
            words: format!("a document without {}", crate::ledger::code(key)),
            condition: format!("{spelled} ->> {} IS NULL", quote_literal(key)),
        });
        kinds.push(Kind::OddText {
            key: Some(key.to_owned()),
        });
    }
    kinds.extend(documents_with_an_empty_list(column, mentions));
    kinds.push(Kind::Value {
        value: "'null'".into(),
        words: "JSON that is no object or array".into(),
        condition: format!("jsonb_typeof({spelled}::jsonb) NOT IN ('object', 'array')"),
    });
    if column.data_type == "json" {
        // `json` keeps this escape, and `jsonb` refuses it.
        kinds.push(Kind::Value {
            value: r#"'{"a": "\u0000"}'"#.into(),
            words: r"the escape `\u0000`".into(),
            condition: format!(r"strpos({spelled}::text, '\u0000') > 0"),
        });
    }
    kinds
}

/// An aggregate over the elements of such a value is null.
pub fn empty_lists(column: &Column, card: &Card, mentions: &Mentions) -> Vec<Kind> {
    match card.type_of(&column.data_type).family {
        "array" => vec![Kind::Value {
            value: "'{}'".into(),
            words: "an empty array".into(),
            condition: format!("{} = '{{}}'", name::sql(&column.name)),
        }],
        "json" | "jsonb" => documents_with_an_empty_list(column, mentions),
        _ => Vec::new(),
    }
}

fn documents_with_an_empty_list(column: &Column, mentions: &Mentions) -> Vec<Kind> {
    if !mentions.takes_a_json_array_apart() {
        return Vec::new();
    }
    let spelled = name::sql(&column.name);
    let keys = mentions.json_keys(&column.name);
    if keys.is_empty() {
        return vec![Kind::Value {
            value: "'[]'".into(),
            words: "an empty list".into(),
            condition: format!("{spelled}::jsonb = '[]'"),
        }];
    }
    let under_key = |key: &str| Kind::Value {
        value: quote_literal(&serde_json::json!({ key: [] }).to_string()),
        words: format!("an empty list under {}", code(key)),
        condition: format!("{spelled}::jsonb -> {} = '[]'", quote_literal(key)),
    };
    keys.into_iter().map(under_key).collect()
}

/// One for each unique index that has the column among its keys, or an empty one if there is none.
fn rests_of_keys(column: &Column, table: &Relation) -> Vec<RestOfKey> {
    let mut rests = Vec::new();
    for index in table
        .all_indexes()
        .into_iter()
        .filter(|index| index.unique && mentions(&index.keys.join(", "), &column.name))
    {
        let definition = format!(
            "{} {}",
            index.keys.join(", "),
            index.predicate.as_deref().unwrap_or_default()
        );
        let others = table
            .columns
            .iter()
            .filter(|other| other.name != column.name && mentions(&definition, &other.name));
        rests.push(RestOfKey {
            columns: others.map(|other| other.name.clone()).collect(),
            predicate: index.predicate,
        });
    }
    if rests.is_empty() {
        rests.push(RestOfKey::default());
    }
    rests
}
