//! Whether what `IF NOT EXISTS` has skipped is already as the statement defines it.

use crate::card::diff::{self, Difference};
use crate::engine::session::{Answer, SessionError};
use crate::observation::ServerError;
use crate::rehearsal::scope::Tx;
use crate::sql::Statement;
use crate::sql::remake::Remaking;

/// Those of a statement's notices that tell of such a skip. The transaction stands just after the statement.
pub fn harmless_skips(
    tx: &mut Tx,
    statement: &Statement,
    skips: &[&ServerError],
) -> Answer<Vec<ServerError>> {
    let mut harmless = Vec::new();
    for remaking in statement.remakings() {
        let is_about_it = |skip: &&&ServerError| skip.quoted().next() == Some(&remaking.name);
        let Some(skip) = skips.iter().find(is_about_it) else {
            continue;
        };
        match tx.undone(|tx| comes_back_the_same(tx, &remaking)) {
            Ok(true) => harmless.push((*skip).clone()),
            Ok(false) | Err(SessionError::Refused(_)) => {}
            Err(lost) => return Err(lost),
        }
    }
    Ok(harmless)
}

fn comes_back_the_same(tx: &mut Tx, remaking: &Remaking) -> Answer<bool> {
    let before = tx.card();
    tx.session.execute(&remaking.drop)?;
    tx.session.take_notices();
    tx.session.execute(&remaking.make)?;
    // The drop may have met a namesake in another schema.
    if tx
        .session
        .take_notices()
        .iter()
        .any(ServerError::tells_of_a_skip)
    {
        return Ok(false);
    }
    tx.refresh_card()?;
    Ok(diff::cards(&before, &tx.card())
        .iter()
        .all(comes_of_the_drop))
}

/// What was built on the object, such as an index or a view, went with it. A column that is added back comes last.
fn comes_of_the_drop(difference: &Difference) -> bool {
    let is_gone = difference.property.is_empty() && difference.right.is_none();
    is_gone && !difference.object.starts_with("column ")
        || difference.property == diff::COLUMN_ORDER
}
