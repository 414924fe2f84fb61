//! A migration, cut into the transactions in which its tool would run it.

use crate::sql::Statement;

#[derive(Clone, Debug)]
pub struct Migration {
    pub path: String,
    pub up: Script,
    pub down: Option<(String, Script)>,
}

#[derive(Clone, Debug, Default)]
pub struct Script {
    pub transactions: Vec<Transaction>,
    pub certainty: Certainty,
}

/// Whether the files show which tool runs them. A statement never fails on a guess about its transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Certainty {
    #[default]
    Known,
    Guessed,
}

/// Without the draft's own `BEGIN` and `COMMIT`, which only mark where these start and end.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub statements: Vec<Statement>,
    /// False for a lone statement that runs outside any transaction block.
    pub wrapped: bool,
    /// The draft ends it with `ROLLBACK`.
    pub rolls_back: bool,
}

impl Script {
    pub fn statements(&self) -> impl Iterator<Item = &Statement> {
        self.transactions.iter().flat_map(|transaction| &transaction.statements)
    }
}
