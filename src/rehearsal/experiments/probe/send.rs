//! Sends probes, each from the same savepoint, and keeps their replies.

use std::collections::{BTreeMap, BTreeSet};

use super::subjects::Subjects;
use crate::card::name;
use crate::engine::session::{Answer, SessionError};
use crate::observation::{Action, Attempt, Probe, Reply, Sender, SqlState};
use crate::rehearsal::scope::Tx;
use crate::sql::quote_literal;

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
    pub(super) finished: BTreeSet<String>,
    /// One item for each time that a probe has met the deadline.
    pub(super) timeouts: Vec<Probe>,
    /// Whether the database has a constraint that may wait for the commit.
    pub(super) can_defer: bool,
}

/// A probe with its SQL.
pub struct ProbeSql {
    pub action: Action,
    /// SQL of ours that runs first, such as the `DELETE` of a row that the probe's `INSERT` would collide with.
    pub preparation: String,
    pub sql: String,
    pub unsupplied: Vec<String>,
}

impl ProbeSql {
    pub fn new(action: Action, sql: String) -> Self {
        Self {
            action,
            preparation: String::new(),
            sql,
            unsupplied: Vec::new(),
        }
    }
}

impl Survey {
    pub fn of(subjects: Subjects) -> Self {
        Self {
            subjects,
            ..Self::default()
        }
    }

    /// The subjects that a limit has kept from some of their probes.
    pub fn unfinished(&self) -> impl Iterator<Item = &String> {
        self.subjects
            .relations
            .iter()
            .chain(&self.subjects.functions)
            .filter(|one| !self.finished.contains(*one))
    }
}

/// Those of the roles for which a test such as `has_table_privilege(role, ...)` holds.
pub fn roles_where(tx: &mut Tx, roles: &BTreeSet<String>, test: &str) -> Answer<Vec<Sender>> {
    if roles.is_empty() {
        return Ok(Vec::new());
    }
    let names: Vec<String> = roles.iter().map(|role| quote_literal(role)).collect();
    let query = format!(
        "SELECT json_agg(role) FROM unnest(ARRAY[{}]::name[]) role WHERE {test}",
        names.join(", ")
    );
    let chosen: Vec<String> = tx.session.attempt_json(&query)?.unwrap_or_default();
    Ok(chosen.into_iter().map(Sender::Role).collect())
}

/// Sends each probe that has no answer yet. `become_sender` is the SQL that takes the sender's place.
pub fn send_each(
    tx: &mut Tx,
    subject: &str,
    of_rows: i64,
    senders: &[(Sender, String)],
    probes: &[ProbeSql],
    survey: &mut Survey,
) -> Answer<()> {
    if senders.is_empty() || probes.is_empty() {
        return Ok(());
    }
    tx.session.send_with_next("SAVEPOINT sqlvouch_probe");
    for (sender, become_sender) in senders {
        for probe_sql in probes {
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
            let timeout = match send_one(tx, probe_sql, become_sender, survey.can_defer) {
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
    tx.session.batch("RELEASE sqlvouch_probe")
}

fn send_one(
    tx: &mut Tx,
    probe_sql: &ProbeSql,
    become_sender: &str,
    can_defer: bool,
) -> Answer<Reply> {
    let preparation = format!("{} {become_sender}", probe_sql.preparation);
    let prepared = if preparation.trim().is_empty() {
        Ok(())
    } else {
        tx.session.draft_text(&preparation).map(drop)
    };
    let reply = match prepared {
        Ok(()) => match reply_to(tx, probe_sql, can_defer) {
            Err(SessionError::Refused(error)) => Reply::Refused(error),
            other => other?,
        },
        Err(SessionError::Refused(_)) => Reply::Unknown,
        Err(lost) => return Err(lost),
    };
    tx.session.send_with_next("ROLLBACK TO sqlvouch_probe");
    Ok(reply)
}

fn reply_to(tx: &mut Tx, probe_sql: &ProbeSql, can_defer: bool) -> Answer<Reply> {
    match probe_sql.action {
        Action::Read
        | Action::UpdateThatShows
        | Action::DeleteOfParent(_)
        | Action::CountRows
        | Action::CountValues(_)
        | Action::Filter(_) => Ok(tx
            .session
            .draft_text(&probe_sql.sql)?
            .parse()
            .map_or(Reply::Unknown, Reply::Rows)),
        Action::DrawKey(_) => {
            let answer = serde_json::from_str(&tx.session.draft_text(&probe_sql.sql)?);
            Ok(match answer {
                Ok((next, true, is_itself_taken)) => Reply::KeyInUse {
                    next,
                    is_itself_taken,
                },
                Ok(_) => Reply::Rows(0),
                Err(_) => Reply::Unknown,
            })
        }
        Action::Call => tx
            .session
            .count_rows(&probe_sql.sql)
            .map(|_| Reply::Rows(1)),
        _ => {
            let rows = tx.session.count_rows(&probe_sql.sql)?;
            if can_defer {
                tx.session.execute("SET CONSTRAINTS ALL IMMEDIATE")?;
            }
            Ok(Reply::Rows(rows))
        }
    }
}

pub fn as_role(sender: Sender) -> (Sender, String) {
    let sql = match &sender {
        Sender::Role(role) => format!("SET LOCAL ROLE {};", name::quote(role)),
        _ => String::new(),
    };
    (sender, sql)
}
