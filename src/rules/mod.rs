//! The rules: facts in, findings and unknowns out. Each is one plain function in one file, with its page in `docs/rules`.

mod assurances;
mod blocks_writes;
mod breaks_clients;
mod breaks_query;
mod case;
mod date_boundary;
mod depends_on_data;
mod drops_data;
mod duplicate_index;
pub mod evidence;
mod grain_mismatch;
mod missing_filter;
mod no_lock_timeout;
mod no_usable_index;
mod null_trap;
mod removes_guarantee;
pub mod repository;
mod selectivity;
mod silent_skip;
mod statement_fails;
mod touches_server;
mod unbounded_scan;
mod unbounded_write;
mod unindexed_foreign_key;
mod unread_query;
pub mod waiver;
mod weakens_access;
mod write_statement;

use anyhow::{Context, Result};

use crate::change::Settings;
use crate::ledger::check::{Needs, is_assurance};
use crate::ledger::{Finding, Ids, Kind, Ledger, Question, Severity, Snippet, code};
pub use case::{Case, FileKind, size_query};
pub use no_lock_timeout::keep_once;
use waiver::Waiver;
pub use write_statement::writes;

pub struct Rule {
    pub name: &'static str,
    needs: Needs,
    check: fn(&Case, &Ledger) -> Vec<Said>,
    pub page: &'static str,
}

macro_rules! rule {
    ($name:literal, $check:expr, $($($kind:ident)|+),*) => {
        Rule { name: $name, check: $check, needs: &[$(&[$(Kind::$kind),+]),*], page: include_str!(concat!("../../docs/rules/", $name, ".md")) }
    };
}

/// For the rules that are about a whole file.
fn not_about_statements(_: &Case, _: &Ledger) -> Vec<Said> {
    Vec::new()
}

/// Each with the kinds of row that its findings must cite: one of every group.
pub const ALL: [Rule; 28] = [
    rule!("statement-fails", statement_fails::check, Sqlstate),
    rule!("touches-server", touches_server::check, StatementShape),
    rule!("blocks-writes", blocks_writes::check, LockMode, TableWork),
    rule!("drops-data", drops_data::check, SchemaChange | TableWork),
    rule!("breaks-clients", breaks_clients::check, SchemaChange),
    rule!("breaks-query", breaks_query::check, QueryBroken),
    rule!("unbounded-write", unbounded_write::check, StatementShape, TableExists),
    rule!("no-lock-timeout", no_lock_timeout::check, LockMode, LockTimeout),
    rule!("depends-on-data", depends_on_data::check, SchemaChange, TableWork),
    rule!("removes-guarantee", removes_guarantee::check, SchemaChange),
    rule!("weakens-access", weakens_access::check, SchemaChange),
    rule!("unindexed-foreign-key", unindexed_foreign_key::check, SchemaChange, IndexList),
    rule!("duplicate-index", duplicate_index::check, SchemaChange, IndexList),
    rule!("silent-skip", silent_skip::check, ServerNotice),
    rule!("write-statement", write_statement::check, StatementShape),
    rule!("grain-mismatch", grain_mismatch::check, StatementShape, UniqueKey),
    rule!("date-boundary", date_boundary::check, StatementShape, ColumnType),
    rule!("missing-filter", missing_filter::check, StatementShape),
    rule!("null-trap", null_trap::check, StatementShape),
    rule!("no-usable-index", no_usable_index::check, IndexList),
    rule!("unbounded-scan", unbounded_scan::check, StatementShape),
    rule!("unread-query", unread_query::check, StatementShape),
    rule!("index-covered", assurances::index_covered, IndexExists),
    rule!("low-cost", assurances::low_cost, IndexExists, UniqueKey | RowEstimate | Selectivity),
    rule!("no-lock-risk", assurances::no_lock_risk, LockMode),
    rule!("edited-history", not_about_statements, History),
    rule!("out-of-order", not_about_statements, History),
    rule!("down-does-not-restore", not_about_statements, DownResult),
];

pub fn named(name: &str) -> Result<&'static Rule> {
    let wanted = name.to_lowercase().replace('_', "-");
    let names = || ALL.iter().map(|rule| rule.name).collect::<Vec<_>>().join(", ");
    ALL.iter()
        .find(|rule| rule.name == wanted)
        .with_context(|| format!("`{name}` is not a rule; the rules are {}", names()))
}

pub fn needs(claim: &str) -> Needs {
    ALL.iter().find(|rule| rule.name == claim).map_or(&[], |rule| rule.needs)
}

impl Rule {
    pub fn can_be_excused(&self) -> bool {
        self.name != "statement-fails"
    }

    /// The first paragraph under "What to do" on its page.
    fn advice(&self) -> Option<String> {
        Some(self.page.split_once("## What to do\n\n")?.1.split("\n\n").next()?.trim().replace('\n', " "))
    }
}

/// A finding before it has an id, and before waivers and the configuration have had their say.
pub struct Claim {
    severity: Severity,
    message: String,
    cites: Vec<String>,
    snippets: Vec<Snippet>,
    span: Option<(usize, usize)>,
}

pub enum Said {
    Claim(Claim),
    Question(Question),
}

impl Claim {
    fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self { severity, message: message.into(), cites: Vec::new(), snippets: Vec::new(), span: None }
    }

    fn citing(mut self, ids: impl IntoIterator<Item = String>) -> Self {
        self.cites.extend(ids);
        self
    }

    fn with_snippet(mut self, text: String) -> Self {
        self.snippets.push(Snippet { path: None, text });
        self
    }

    fn said(self) -> Said {
        Said::Claim(self)
    }
}

/// Pass two: every rule reads the ledger that pass one filled.
pub fn apply(case: &Case, ledger: &mut Ledger, ids: &mut Ids) {
    let waivers = waiver::read(case.statement.directives(), &case.statement.place(), case.settings, ledger);
    for rule in &ALL {
        let said = (rule.check)(case, ledger);
        enter(rule, said, &waivers, case.settings, ledger, ids);
    }
}

fn enter(rule: &Rule, said: Vec<Said>, waivers: &[Waiver], settings: &Settings, ledger: &mut Ledger, ids: &mut Ids) {
    let waiver = waivers.iter().find(|waiver| waiver.rule == rule.name);
    let setting = settings.rules.get(rule.name).map(|setting| setting.severity());
    for said in said {
        match said {
            _ if setting == Some(None) => {}
            Said::Question(mut question) => {
                if let Some(waiver) = waiver.filter(|_| question.deciding) {
                    ledger.record(ids, waiver.entry());
                }
                question.deciding &=
                    waiver.is_none() && setting.is_none_or(|severity| severity == Some(Severity::Blocking));
                ledger.ask(question);
            }
            Said::Claim(mut claim) => {
                let mut fix = rule.advice().filter(|_| claim.severity != Severity::Note);
                if let Some(waiver) = waiver.filter(|_| claim.severity != Severity::Note) {
                    claim.cites.push(ledger.record(ids, waiver.entry()));
                    claim.message = format!("Waived ({}). {}", code(&waiver.reason), claim.message);
                    (claim.severity, claim.snippets, fix) = (Severity::Note, Vec::new(), None);
                } else if let Some(Some(severity)) =
                    setting.filter(|_| claim.severity != Severity::Note && !is_assurance(rule.name))
                {
                    claim.severity = severity;
                }
                claim.cites.sort_by_key(|id| (id.len(), id.clone()));
                claim.cites.dedup();
                let Claim { severity, message, cites, snippets, span } = claim;
                if !ledger.findings.iter().any(|finding| finding.message == message) {
                    ledger.findings.push(Finding {
                        id: ids.next_finding(),
                        severity,
                        claim: rule.name.into(),
                        depends_on: cites,
                        message,
                        fix,
                        snippets,
                        span,
                    });
                }
            }
        }
    }
}
