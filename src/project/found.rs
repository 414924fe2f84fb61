//! What the files of a repository show of its databases.

use std::collections::BTreeSet;

use super::config::{DatabaseConfig, List};
use super::files::Files;
use super::path::{is_sql, is_under};
use super::product::Foreign;

#[derive(Default)]
pub struct Found {
    pub databases: Vec<DatabaseConfig>,
    pub foreign: Vec<Foreign>,
    /// Files that would have told us more, each with why it cannot be read.
    pub unreadable: Vec<(String, String)>,
}

impl Found {
    /// Adds what only a pull request shows. Nothing that `base` has becomes another kind of file, or another product's.
    pub fn extend(&mut self, other: Self, base: &dyn Files) {
        let is_within = |database: &DatabaseConfig, path: &str| {
            let queries = database
                .queries
                .iter()
                .map(|queries| queries.trim_end_matches("/**"));
            database
                .roots()
                .map(String::as_str)
                .chain(queries)
                .any(|place| !place.is_empty() && is_under(path, place))
        };
        let is_new = |path: &str| !base.has(path) && base.under(path).all(|file| !is_sql(file));
        let is_free = |path: &str| {
            is_new(path)
                && !self
                    .databases
                    .iter()
                    .any(|database| is_within(database, path))
        };
        let foreign: Vec<_> = other
            .foreign
            .into_iter()
            .filter(|foreign| is_free(&foreign.path))
            .collect();
        for database in other.databases {
            let is_foreign = database
                .roots()
                .any(|root| self.foreign.iter().any(|foreign| foreign.path == *root));
            let is_nested = database
                .roots()
                .any(|root| self.databases.iter().any(|known| is_within(known, root)));
            match self
                .databases
                .iter_mut()
                .find(|known| known.roots().next() == database.roots().next())
            {
                Some(known) => {
                    let added = database.schema.iter().filter(|path| {
                        !known.schema.is_empty() && is_new(path) && !is_within(known, path)
                    });
                    known.schema = List::Many(known.schema.iter().chain(added).cloned().collect());
                    let queries: BTreeSet<&String> = known
                        .queries
                        .iter()
                        .chain(database.queries.iter())
                        .collect();
                    known.queries = List::Many(queries.into_iter().cloned().collect());
                }
                // A new directory inside a history would be a database without that history.
                None if is_foreign || is_nested => {}
                None => self.databases.push(database),
            }
        }
        self.foreign.extend(foreign);
        self.unreadable = other.unreadable;
    }
}
