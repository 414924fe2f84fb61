//! Uses what a change touches as a client would. The same probes go to the schema before the migrations and after them.

mod function;
mod relation;
pub mod touched;

use std::collections::{BTreeMap, BTreeSet};

use regex::regex;

use super::session::{Answer, STATEMENT_TIMEOUT, SessionError};
use super::{Renew, Sandbox, rows};
use crate::card::{Card, name};
use crate::error::Result;
use crate::observation::{Action, Attempt, Probe, Reply, Sender, SqlState};
use crate::settings::Platform;
use crate::sql::quote_literal;
use touched::{Subjects, Touched};

const MOST_PROBES: usize = 50_000;
/// After this many times that a probe has met the deadline, the rest are not sent.
const MOST_TIMEOUTS: usize = 12;
const FIRST_UUID: &str = "00000000-0000-4000-8000-000000000001";

/// What the probes gave on one schema.
#[derive(Default)]
pub struct Survey {
    pub subjects: Subjects,
    pub attempts: BTreeMap<Probe, Attempt>,
    /// All that exist, whether or not they have a grant.
    pub roles: BTreeSet<String>,
    /// The tables that got no writes, because no row could be invented.
    pub without_rows: BTreeSet<String>,
    /// The subjects whose probes have all been sent.
    finished: BTreeSet<String>,
    /// One item for each time that a probe has met the deadline.
    timeouts: Vec<Probe>,
    /// Whether the database has a constraint that may wait for the commit.
    can_defer: bool,
}

/// A probe with its SQL.
struct ProbeSql {
    action: Action,
    /// SQL of ours that runs first, such as the `DELETE` of a row that the probe's `INSERT` would collide with.
    preparation: String,
    sql: String,
    unsupplied: Vec<String>,
}

impl ProbeSql {
    fn new(action: Action, sql: String) -> Self {
        Self {
            action,
            preparation: String::new(),
            sql,
            unsupplied: Vec::new(),
        }
    }
}

impl Survey {
    /// The subjects that a limit has kept from some of their probes.
    pub fn unfinished(&self) -> impl Iterator<Item = &String> {
        self.subjects
            .relations
            .iter()
            .chain(&self.subjects.functions)
            .filter(|one| !self.finished.contains(*one))
    }
}

impl Sandbox {
    /// Nothing that it does is kept.
    pub fn survey(
        &mut self,
        subjects: Subjects,
        touched: &Touched,
        platform: Option<&Platform>,
        renew: Renew,
    ) -> Result<Survey> {
        let mut survey = Survey {
            subjects,
            ..Survey::default()
        };
        // Each round is a transaction, and goes on where the last one ended.
        while survey.unfinished().next().is_some() && survey.timeouts.len() < MOST_TIMEOUTS {
            let progress = (survey.finished.len(), survey.timeouts.len());
            let _ = self.send_probes(&mut survey, touched, platform);
            // Without an engine there is nothing to roll back.
            let _ = self.session.batch("ROLLBACK");
            self.recover(renew)?;
            if progress == (survey.finished.len(), survey.timeouts.len()) {
                break;
            }
        }
        Ok(survey)
    }

    fn send_probes(
        &mut self,
        survey: &mut Survey,
        touched: &Touched,
        platform: Option<&Platform>,
    ) -> Answer<()> {
        let card = self.card();
        if self.session.has_met_many_errors() {
            self.session.reconnect()?;
        }
        self.reset_session()?;
        self.session.batch(&format!(
            "BEGIN; SET LOCAL statement_timeout = {}",
            STATEMENT_TIMEOUT.as_millis()
        ))?;
        survey.roles = self.join_roles(platform)?;
        survey.can_defer = self.session.json(
            "SELECT to_json(EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgdeferrable))",
        )?;
        let settings = application_settings(&card, &survey.subjects);
        let _ = self.session.attempt(&format!(
            "{settings} {}",
            platform.map_or("", |platform| platform.signing_in)
        ))?;
        let existing = survey
            .subjects
            .relations
            .iter()
            .filter(|table| card.relation(table).is_some());
        let renamed = existing.filter(|table| touched.renamed.contains(&name::last_part(table)));
        for table in renamed.cloned().collect::<Vec<_>>() {
            let count = ProbeSql::new(
                Action::CountRows,
                format!("SELECT count(*) FROM {}", name::qualified_sql(&table)),
            );
            self.run_errands(&table, 0, &[as_role(Sender::Migrator)], &[count], survey)?;
        }
        let unfinished: Vec<String> = survey.unfinished().cloned().collect();
        self.fill_empty_tables(&card, &survey.subjects.relations)?;
        for subject in unfinished {
            if survey.attempts.len() >= MOST_PROBES {
                break;
            }
            if survey.subjects.relations.contains(&subject) {
                self.probe_relation(&subject, touched, platform, survey)?;
            } else {
                self.probe_function(&subject, touched, survey)?;
            }
            survey.finished.insert(subject);
            // The embedded engine does not survive many more errors on one connection.
            if self.session.has_met_many_errors() {
                break;
            }
        }
        Ok(())
    }

    /// Returns the roles that the history has made, and lets the session take each one's place.
    fn join_roles(&mut self, platform: Option<&Platform>) -> Answer<BTreeSet<String>> {
        let roles: Option<BTreeSet<String>> = self.session.json(
            "SELECT json_agg(rolname) FROM pg_catalog.pg_roles WHERE oid >= 16384 AND NOT rolsuper AND rolname <> current_user",
        )?;
        let mut roles = roles.unwrap_or_default();
        roles.retain(|role| platform.is_none_or(|platform| role != platform.unrestricted_role));
        for role in &roles {
            // If this is refused, so is the change of role, and the probes as that role give nothing.
            let _ = self
                .session
                .attempt(&format!("GRANT {} TO CURRENT_USER", name::quote(role)))?;
        }
        Ok(roles)
    }

    /// New tables have no rows yet. They get some here, and so do the partitions and the empty parents that those need.
    fn fill_empty_tables(&mut self, card: &Card, subjects: &BTreeSet<String>) -> Answer<()> {
        let tables: Vec<String> = subjects
            .iter()
            .filter(|subject| card.tables.contains_key(*subject))
            .cloned()
            .collect();
        let mut empty = rows::with_all_that_they_need(card, &tables);
        let is_known_to_have_rows = |table: &String| {
            let id = card.tables[table].id;
            self.contents.seeded.contains(&id)
                && self.contents.rows.get(&id).is_some_and(|rows| *rows > 0)
        };
        empty.retain(|table| subjects.contains(table) || !is_known_to_have_rows(table));
        let counts = rows::count(&mut self.session, card, &empty)?;
        empty.retain(|table| counts.get(&card.tables[table].id) == Some(&0));
        if !empty.is_empty() {
            rows::seed(&mut self.session, card, &empty)?;
        }
        Ok(())
    }

    /// Those of the roles for which a test such as `has_table_privilege(role, ...)` holds.
    fn roles_where(&mut self, roles: &BTreeSet<String>, test: &str) -> Answer<Vec<Sender>> {
        if roles.is_empty() {
            return Ok(Vec::new());
        }
        let names: Vec<String> = roles.iter().map(|role| quote_literal(role)).collect();
        let query = format!(
            "SELECT json_agg(role) FROM unnest(ARRAY[{}]::name[]) role WHERE {test}",
            names.join(", ")
        );
        let chosen: Vec<String> = self
            .session
            .attempt(&query)?
            .ok()
            .and_then(|json| serde_json::from_str(&json).ok())
            .unwrap_or_default();
        Ok(chosen.into_iter().map(Sender::Role).collect())
    }

    /// Sends each probe_sql that has no answer yet. `become_sender` is the SQL that takes the sender's place.
    fn run_errands(
        &mut self,
        subject: &str,
        of_rows: i64,
        senders: &[(Sender, String)],
        probe_sqls: &[ProbeSql],
        survey: &mut Survey,
    ) -> Answer<()> {
        if senders.is_empty() || probe_sqls.is_empty() {
            return Ok(());
        }
        self.session.send_with_next("SAVEPOINT sqlvouch_probe");
        for (sender, become_sender) in senders {
            for probe_sql in probe_sqls {
                let probe = Probe {
                    subject: subject.into(),
                    sender: sender.clone(),
                    action: probe_sql.action.clone(),
                };
                if survey.attempts.contains_key(&probe) {
                    continue;
                }
                let attempt = |reply| Attempt {
                    reply,
                    of_rows,
                    unsupplied: probe_sql.unsupplied.clone(),
                };
                let timeout = match self.send_errand(probe_sql, become_sender, survey.can_defer) {
                    Ok(Reply::Refused(error)) if error.sqlstate == SqlState::QUERY_CANCELED => {
                        SessionError::Refused(error)
                    }
                    Ok(reply) => {
                        survey.attempts.insert(probe, attempt(reply));
                        continue;
                    }
                    Err(lost) => lost,
                };
                // The machine's load may be the cause, so the next round sends it once more.
                if survey.timeouts.contains(&probe) {
                    survey
                        .attempts
                        .insert(probe.clone(), attempt(Reply::TimedOut));
                }
                survey.timeouts.push(probe);
                return Err(timeout);
            }
        }
        self.session.batch("RELEASE sqlvouch_probe")
    }

    fn send_errand(
        &mut self,
        probe_sql: &ProbeSql,
        become_sender: &str,
        can_defer: bool,
    ) -> Answer<Reply> {
        let preparation = format!("{} {become_sender}", probe_sql.preparation);
        let prepared = if preparation.trim().is_empty() {
            Ok(())
        } else {
            self.session.draft_text(&preparation).map(drop)
        };
        let reply = match prepared {
            Ok(()) => match self.reply_to(probe_sql, can_defer) {
                Err(SessionError::Refused(error)) => Reply::Refused(error),
                other => other?,
            },
            Err(SessionError::Refused(_)) => Reply::Unknown,
            Err(lost) => return Err(lost),
        };
        self.session.send_with_next("ROLLBACK TO sqlvouch_probe");
        Ok(reply)
    }

    fn reply_to(&mut self, probe_sql: &ProbeSql, can_defer: bool) -> Answer<Reply> {
        match probe_sql.action {
            Action::Read | Action::CountRows | Action::CountValues(_) | Action::Filter(_) => {
                Ok(self
                    .session
                    .draft_text(&probe_sql.sql)?
                    .parse()
                    .map_or(Reply::Unknown, Reply::Rows))
            }
            Action::DrawKey(_) => {
                let answer = serde_json::from_str(&self.session.draft_text(&probe_sql.sql)?);
                Ok(match answer {
                    Ok((next, true, is_itself_taken)) => Reply::KeyInUse {
                        next,
                        is_itself_taken,
                    },
                    Ok(_) => Reply::Rows(0),
                    Err(_) => Reply::Unknown,
                })
            }
            Action::Call => self
                .session
                .count_rows(&probe_sql.sql)
                .map(|_| Reply::Rows(1)),
            _ => {
                let rows = self.session.count_rows(&probe_sql.sql)?;
                if can_defer {
                    self.session.execute("SET CONSTRAINTS ALL IMMEDIATE")?;
                }
                Ok(Reply::Rows(rows))
            }
        }
    }
}

fn as_role(sender: Sender) -> (Sender, String) {
    let sql = match &sender {
        Sender::Role(role) => format!("SET LOCAL ROLE {};", name::quote(role)),
        _ => String::new(),
    };
    (sender, sql)
}

/// Policies and triggers read settings that the application makes, such as its tenant. Each gets the first invented value.
fn application_settings(card: &Card, subjects: &Subjects) -> String {
    let policies = subjects
        .relations
        .iter()
        .filter_map(|name| card.relation(name))
        .flat_map(touched::definitions);
    let functions = card
        .functions
        .values()
        .map(|function| function.definition.as_str());
    let mut values = BTreeMap::new();
    for text in policies
        .chain(functions)
        .filter(|text| text.contains("current_setting"))
    {
        for found in regex!(r"current_setting\('(\w+\.[\w.]+)'([^\n=]{0,40})").captures_iter(text) {
            let value = values.entry(found[1].to_owned()).or_insert("1");
            if found[2].contains("uuid") {
                *value = FIRST_UUID;
            }
        }
    }
    values
        .iter()
        .map(|(name, value)| format!("SELECT set_config('{name}', '{value}', true);"))
        .collect()
}
