//! Facts that no schema shows. One grammar, `KIND OBJECT VALUE`, serves the facts file, `--assume` and the command.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use chrono::NaiveDate;
use regex::regex;
use serde::{Deserialize, Serialize};

use super::{Entry, Kind, Source};

/// A table grows, so an old estimate is no longer a fact.
const ESTIMATE_LIFETIME_DAYS: i64 = 90;
/// The object of a fact about the whole database.
pub const DATABASE: &str = "database";

const KINDS: [Kind; 7] = [
    Kind::RowEstimate,
    Kind::Selectivity,
    Kind::HotTable,
    Kind::RequiredFilter,
    Kind::TimeZone,
    Kind::LockTimeout,
    Kind::Note,
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fact {
    pub kind: Kind,
    pub object: String,
    pub value: String,
    pub as_of: Option<NaiveDate>,
    /// The file and line, or who said it and when.
    pub origin: String,
    /// Said for this review alone, and not committed.
    pub assumed: bool,
}

pub fn parse_kind(word: &str) -> Result<Kind> {
    KINDS.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(word)).with_context(|| {
        format!("`{word}` is not a kind of fact; use one of {}", KINDS.map(|kind| kind.to_string()).join(", "))
    })
}

/// Reads a PostgreSQL duration setting such as `5s` or `2000`, in milliseconds.
pub fn milliseconds(setting: &str) -> Option<f64> {
    let setting = setting.trim_matches('\'');
    let (number, unit) = setting.split_at(setting.find(|c: char| c.is_alphabetic()).unwrap_or(setting.len()));
    let units = [("", 1.0), ("us", 0.001), ("ms", 1.0), ("s", 1e3), ("min", 6e4), ("h", 3.6e6), ("d", 8.64e7)];
    let (_, scale) = units.into_iter().find(|(name, _)| *name == unit)?;
    number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number * scale)
}

impl Fact {
    pub fn parse(line: &str, origin: &str, assumed: bool) -> Result<Self> {
        let grammar = regex!(r#"^(\S+)\s+((?:"[^"]*"|[^\s"])+)\s+(\S.*)$"#);
        let parts = grammar.captures(line.trim()).with_context(|| {
            format!("`{}` is not `KIND OBJECT VALUE`, as in `row_estimate public.orders 4200000`", line.trim())
        })?;
        let kind = parse_kind(&parts[1])?;
        let mut value = parts[3].trim();
        let mut as_of = None;
        if kind != Kind::Note {
            value = value.split_once(" #").map_or(value, |(value, _comment)| value.trim());
            if let Some((rest, date)) = value.split_once("as_of") {
                as_of = Some(
                    date.trim()
                        .parse()
                        .ok()
                        .with_context(|| format!("`{}` is not a date such as 2026-01-31", date.trim()))?,
                );
                value = rest.trim();
            }
        }
        let value = canonical_value(kind, value)?;
        let object = if matches!(kind, Kind::TimeZone | Kind::LockTimeout) { DATABASE } else { &parts[2] };
        Ok(Self { kind, object: object.into(), value, as_of, origin: origin.into(), assumed })
    }

    pub fn number(&self) -> Option<u64> {
        self.value.parse().ok()
    }

    pub fn entry(&self) -> Entry {
        Entry::new(Source::Human, self.kind, &self.object).value(&self.value).origin(&self.origin)
    }

    pub fn is_stale(&self, today: NaiveDate) -> bool {
        self.kind == Kind::RowEstimate
            && self.as_of.is_some_and(|date| (today - date).num_days() > ESTIMATE_LIFETIME_DAYS)
    }

    /// A table may have many notes and required filters, but only one size.
    pub fn contradicts(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.object == other.object
            && self.value != other.value
            && !matches!(self.kind, Kind::Note | Kind::RequiredFilter)
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {} {}", self.kind, self.object, self.value)?;
        self.as_of.map_or(Ok(()), |date| write!(formatter, " as_of {date}"))
    }
}

fn canonical_value(kind: Kind, value: &str) -> Result<String> {
    match kind {
        Kind::RowEstimate | Kind::Selectivity => match value.replace('_', "").parse::<u64>() {
            Ok(rows) => return Ok(rows.to_string()),
            Err(_) => bail!("{kind} takes a whole number of rows such as 4200000, not `{value}`"),
        },
        Kind::HotTable => {
            let value = value.to_lowercase();
            ensure!(value == "true" || value == "false", "hot_table takes `true` or `false`, not `{value}`");
            return Ok(value);
        }
        Kind::LockTimeout => {
            ensure!(milliseconds(value).is_some(), "lock_timeout takes a duration such as `5s`, not `{value}`")
        }
        Kind::TimeZone => {
            let is_name = value.chars().all(|c| c.is_ascii_alphanumeric() || "/_+-:".contains(c));
            ensure!(is_name, "time_zone takes a name such as `Europe/Oslo`, not `{value}`");
        }
        _ => {}
    }
    Ok(value.into())
}

/// Reads a facts file: one fact a line, and `#` for comments.
pub fn parse_file(path: &str, text: &str) -> Result<Vec<Fact>> {
    let mut facts: Vec<Fact> = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let origin = format!("{path}:{number}");
        let fact = Fact::parse(line, &origin, false).context(origin.clone())?;
        if let Some(earlier) = facts.iter().find(|earlier| earlier.contradicts(&fact)) {
            bail!("{origin}: `{fact}` contradicts `{earlier}` at {}", earlier.origin);
        }
        facts.push(fact);
    }
    Ok(facts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_quoted_objects_dates_and_comments() {
        let facts =
            parse_file("f", "# sizes\n\nrow_estimate public.\"Big Table\"\t4_200 as_of 2026-01-02 # measured\n")
                .unwrap();
        assert_eq!(facts[0].to_string(), "row_estimate public.\"Big Table\" 4200 as_of 2026-01-02");
        assert_eq!(facts[0].origin, "f:3");
    }

    #[test]
    fn an_estimate_lasts_ninety_days() {
        let fact = Fact::parse("row_estimate t 5 as_of 2026-01-01", "", false).unwrap();
        assert!(!fact.is_stale("2026-04-01".parse().unwrap()));
        assert!(fact.is_stale("2026-04-02".parse().unwrap()));
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        for (text, cause) in [
            ("rows t 5", "f:1: `rows` is not a kind"),
            ("\nrow_estimate t 4.200", "f:2: row_estimate takes a whole number"),
            ("hot_table t", "is not `KIND OBJECT VALUE`"),
            ("lock_timeout database soon", "takes a duration"),
            ("hot_table t true\nhot_table t false", "f:2: `hot_table t false` contradicts"),
        ] {
            let error = format!("{:#}", parse_file("f", text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
