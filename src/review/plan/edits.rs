//! Which statements of an edited migration are new. White space and comments make no difference.

use std::collections::BTreeSet;

use crate::sql::Statement;
use crate::sql::script::Script;

/// The positions of the new script's statements that the old one has, and the old statements that are gone.
fn matched<'a>(old: &'a Script, new: &Script) -> (BTreeSet<usize>, Vec<&'a Statement>) {
    let mut gone: Vec<_> = old
        .statements()
        .map(|statement| (statement.fingerprint(), statement))
        .collect();
    let mut kept = BTreeSet::new();
    for (position, statement) in new.statements().enumerate() {
        let own = statement.fingerprint();
        if let Some(twin) = gone.iter().position(|(fingerprint, _)| *fingerprint == own) {
            gone.remove(twin);
            kept.insert(position);
        }
    }
    (
        kept,
        gone.into_iter().map(|(_, statement)| statement).collect(),
    )
}

pub fn unchanged(old: &Script, new: &Script) -> BTreeSet<usize> {
    matched(old, new).0
}

/// What can run on top of the old script. A statement that only rewords an old one cannot, since its object is there.
pub fn additions(old: &Script, new: &Script) -> Script {
    let (kept, gone) = matched(old, new);
    let rewords_one = |statement: &Statement| {
        statement.kind.defines() && gone.iter().any(|old| old.opening() == statement.opening())
    };
    let mut script = new.clone();
    let mut positions = 0..;
    for transaction in &mut script.transactions {
        transaction.statements.retain(|statement| {
            positions.next().is_some_and(|at| !kept.contains(&at)) && !rewords_one(statement)
        });
    }
    script
        .transactions
        .retain(|transaction| !transaction.statements.is_empty());
    script
}
