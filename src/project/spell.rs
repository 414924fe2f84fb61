//! Writes a series of transactions as files, the way a migration tool wants them.

use regex::regex;

use super::Database;
use super::history::Entry;
use super::path::{file_name, join, parent};
use super::tools::{Layout, OptOut, Sections};

/// Statements that commit together.
#[derive(Clone, Debug)]
pub struct Step {
    pub statements: Vec<String>,
    /// A lone statement that must not be in a transaction.
    pub is_unwrapped: bool,
}

impl Step {
    fn text(&self) -> String {
        self.statements.iter().map(|statement| format!("{statement};\n")).collect()
    }
}

/// Adds to a number that is written with leading zeros.
fn counted_on(digits: &str, by: usize) -> Option<String> {
    Some(format!("{:0width$}", digits.parse::<u128>().ok()? + by as u128, width = digits.len()))
}

/// The name of the migration that comes `by` places after this one.
fn later_name(name: &str, by: usize) -> Option<String> {
    let parts = regex!(r"^((?:\d+-)*)(\d+)(_[^.]*|-[^.]*|)(.*)$").captures(name)?;
    Some(format!("{}{}{}_{}{}", &parts[1], counted_on(&parts[2], by)?, &parts[3], by + 1, &parts[4]))
}

impl Database {
    /// The files that replace an entry, the first under its own path. `None` where the tool cannot express the steps.
    pub fn spell(&self, entry: &Entry, original: &str, steps: &[Step]) -> Option<Vec<(String, String)>> {
        if self.tool.joins_files || self.tool.layout == Layout::LiquibaseChangelog {
            return None;
        }
        let down = self.tool.sections.map_or(String::new(), |Sections { starts_down, .. }| {
            original.lines().skip_while(|line| !starts_down(line)).map(|line| format!("{line}\n")).collect()
        });
        if self.tool.sending.as_one_string || matches!(self.tool.opt_out, OptOut::ByItself) {
            return self.file_for_each(entry, steps, &down);
        }
        // These tools send one statement at a time, so one file without a transaction can hold every step.
        let body = steps.iter().map(|step| {
            if step.statements.len() > 1 { format!("BEGIN;\n{}COMMIT;\n", step.text()) } else { step.text() }
        });
        let body = body.collect::<Vec<_>>().join("\n");
        let up = if self.tool.sections.is_some() { "-- +goose Up\n" } else { "" };
        Some(match self.tool.opt_out {
            OptOut::Marker(_, line) => vec![(entry.path.clone(), format!("{line}\n{up}{body}{down}"))],
            OptOut::Flyway => vec![
                (entry.path.clone(), body),
                (format!("{}.conf", entry.path), "executeInTransaction=false\n".into()),
            ],
            _ => vec![(entry.path.clone(), body)],
        })
    }

    fn file_for_each(&self, entry: &Entry, steps: &[Step], down: &str) -> Option<Vec<(String, String)>> {
        let mut files = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let directory = parent(&entry.path);
            let path = match self.tool.layout {
                _ if index == 0 => entry.path.clone(),
                Layout::Directories(name) => {
                    join(&join(parent(directory), &later_name(file_name(directory), index)?), name)
                }
                _ => join(directory, &later_name(file_name(&entry.path), index)?),
            };
            let head = match self.tool.opt_out {
                OptOut::Marker(_, line) if step.is_unwrapped => format!("{line}\n"),
                _ if self.tool.sections.is_some() => "-- migrate:up\n".into(),
                _ => String::new(),
            };
            let tail =
                if self.tool.sections.is_some() && (index > 0 || down.is_empty()) { "-- migrate:down\n" } else { down };
            let metadata = (matches!(self.tool.opt_out, OptOut::Metadata) && step.is_unwrapped)
                .then(|| join(parent(&path), "metadata.toml"));
            files.push((path, format!("{head}{}{tail}", step.text())));
            files.extend(metadata.map(|path| (path, "run_in_transaction = false\n".to_owned())));
        }
        Some(files)
    }
}

#[cfg(test)]
mod tests {
    use super::later_name;

    #[test]
    fn later_names_keep_the_width_and_the_suffix() {
        assert_eq!(later_name("0009_index.up.sql", 1).unwrap(), "0010_index_2.up.sql");
        assert_eq!(later_name("2026-01-31-120000_keys", 2).unwrap(), "2026-01-31-120002_keys_3");
        assert_eq!(later_name("index.sql", 1), None);
    }
}
