//! A migration, cut into the transactions in which its tool would run it.

use crate::sql::Statement;
use crate::sql::classify::Boundary;

#[derive(Clone, Debug, Default)]
pub struct Migration {
    pub up: Script,
    pub down: Option<Script>,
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

/// How a tool sends a file to the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sending {
    /// It opens a transaction first.
    pub wraps: bool,
    /// It sends the file as one string, in which the server makes several statements one transaction.
    pub as_one_string: bool,
}

impl Script {
    pub fn cut(statements: Vec<Statement>, sending: Sending) -> Self {
        let is_implicit = sending.as_one_string && statements.len() > 1;
        let (mut transactions, mut pending, mut comments) = (Vec::new(), Vec::new(), Vec::new());
        let mut is_open = sending.wraps;
        for mut statement in statements {
            // A directive above `BEGIN` is meant for the statement after it.
            comments.append(&mut statement.comments);
            match statement.boundary() {
                Some(Boundary::Begin) => is_open = true,
                Some(end) => {
                    transactions.push(Transaction {
                        statements: std::mem::take(&mut pending),
                        wrapped: true,
                        rolls_back: end == Boundary::Rollback,
                    });
                    is_open = statement.contains("and chain");
                }
                None => {
                    statement.comments = std::mem::take(&mut comments);
                    if is_open || is_implicit {
                        pending.push(statement);
                    } else {
                        transactions.push(Transaction {
                            statements: vec![statement],
                            wrapped: false,
                            rolls_back: false,
                        });
                    }
                }
            }
        }
        transactions.push(Transaction { statements: pending, wrapped: true, rolls_back: false });
        transactions.retain(|transaction| !transaction.statements.is_empty());
        Self { transactions, certainty: Certainty::Known }
    }

    /// Each statement commits alone, unless the file opens a transaction itself.
    pub fn unwrapped(statements: Vec<Statement>) -> Self {
        Self::cut(statements, Sending { wraps: false, as_one_string: false })
    }

    /// Adds a script that runs in the same transaction.
    pub fn join(&mut self, mut next: Self) {
        if let (Some(last), Some(first)) = (self.transactions.last_mut(), next.transactions.first_mut())
            && last.wrapped
            && first.wrapped
            && !last.rolls_back
        {
            last.statements.append(&mut first.statements);
            next.transactions.remove(0);
        }
        self.transactions.append(&mut next.transactions);
    }

    pub fn statements(&self) -> impl Iterator<Item = &Statement> {
        self.transactions.iter().flat_map(|transaction| &transaction.statements)
    }
}
