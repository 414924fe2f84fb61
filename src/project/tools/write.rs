//! What the tools share in writing a series of transactions as files.

use crate::project::migration::{MigrationFile, VersionedName};
use crate::project::path::{file_name, join, parent};

const EMPTY_DOWN: &str = "-- The down migration of the first step undoes this step too.\n";

/// Statements that commit together.
#[derive(Clone, Debug)]
pub struct Step {
    pub statements: Vec<String>,
    /// A lone statement that must not be in a transaction.
    pub is_unwrapped: bool,
    /// Whole lines that follow the statements.
    pub closing_comments: String,
}

/// A path, and all that is to be in it.
#[derive(Clone, Debug)]
pub struct NewFile {
    pub path: String,
    pub text: String,
}

impl NewFile {
    pub fn new(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self { path: path.into(), text: text.into() }
    }
}

impl Step {
    pub fn wrapped(statements: Vec<String>) -> Self {
        Self { statements, is_unwrapped: false, closing_comments: String::new() }
    }

    pub fn alone(statement: String) -> Self {
        Self { statements: vec![statement], is_unwrapped: true, closing_comments: String::new() }
    }

    pub(super) fn text(&self) -> String {
        self.statements.iter().map(|statement| format!("{statement};\n")).collect::<String>() + &self.closing_comments
    }
}

/// For a tool that sends one statement at a time: one file without a transaction can hold every step.
pub fn all_in_one(steps: &[Step]) -> String {
    let text = |step: &Step| {
        if step.statements.len() > 1 { format!("BEGIN;\n{}COMMIT;\n", step.text()) } else { step.text() }
    };
    steps.iter().map(text).collect::<Vec<_>>().join("\n")
}

/// For a tool that sends a file as one string. `text` is given each step with its number from zero. Any down files follow
/// those of the steps.
pub fn file_for_each(
    migration: &MigrationFile,
    steps: &[Step],
    text: impl Fn(usize, &Step) -> String,
) -> Option<Vec<NewFile>> {
    let file = |(index, step)| Some(NewFile::new(later_path(&migration.path, index)?, text(index, step)));
    let mut files: Vec<NewFile> = steps.iter().enumerate().map(file).collect::<Option<_>>()?;
    if let Some(down) = migration.down.as_ref().filter(|down| **down != migration.path) {
        for index in 1..steps.len() {
            files.push(NewFile::new(later_path(down, index)?, EMPTY_DOWN));
        }
    }
    Some(files)
}

/// As `file_for_each`, where each migration has a directory.
pub fn directory_for_each(migration: &MigrationFile, steps: &[Step]) -> Option<Vec<NewFile>> {
    let file = |(index, step): (usize, &Step)| {
        let directory = later_path(parent(&migration.path), index)?;
        Some(NewFile::new(join(&directory, file_name(&migration.path)), step.text()))
    };
    let mut files: Vec<NewFile> = steps.iter().enumerate().map(file).collect::<Option<_>>()?;
    if let Some(down) = &migration.down {
        for index in 1..steps.len() {
            files.push(NewFile::new(join(parent(&files[index].path), file_name(down)), EMPTY_DOWN));
        }
    }
    Some(files)
}

/// The path of the migration that comes `by` places after this one.
fn later_path(path: &str, by: usize) -> Option<String> {
    if by == 0 {
        return Some(path.to_owned());
    }
    let VersionedName { version, title, extension } = VersionedName::later_than(path, by)?;
    Some(join(parent(path), &format!("{version}{title}_{}{extension}", by + 1)))
}

#[cfg(test)]
mod tests {
    use super::later_path;

    #[test]
    fn later_names_keep_the_width_and_the_suffix() {
        assert_eq!(later_path("db/0009_index.up.sql", 1).unwrap(), "db/0010_index_2.up.sql");
        assert_eq!(later_path("2026-01-31-120000_keys", 2).unwrap(), "2026-01-31-120002_keys_3");
        assert_eq!(later_path("20240102235959_a.sql", 1).unwrap(), "20240103000000_a_2.sql");
        assert_eq!(later_path("index.sql", 1), None);
    }
}
