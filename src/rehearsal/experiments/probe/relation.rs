//! Probes a table or a view, as the migrator and as each role that has a grant on it.

use super::send::{Survey, as_role, roles_where, send_each};
use super::statements::Probed;
use crate::card::name::qualified_sql;
use crate::engine::session::Answer;
use crate::observation::{Action, Sender};
use crate::rehearsal::scope::Tx;
use crate::settings::Platform;
use crate::sql::quote_literal;

pub fn probe_relation(
    tx: &mut Tx,
    name: &str,
    platform: Option<&Platform>,
    survey: &mut Survey,
) -> Answer<()> {
    let (card, base) = (tx.card(), tx.base.clone());
    let Some(relation) = card.relation(name) else {
        return Ok(());
    };
    let mut subject = Probed {
        name,
        sql_name: qualified_sql(name),
        relation,
        old: base.relation(name),
        rows: Vec::new(),
    };
    let migrator = [as_role(Sender::Migrator)];
    send_each(tx, name, 0, &migrator, &[subject.read()], survey)?;
    let read = crate::observation::Probe {
        subject: name.into(),
        sender: Sender::Migrator,
        action: Action::Read,
    };
    let of_rows = survey
        .attempts
        .get(&read)
        .and_then(|attempt| attempt.reply.rows_reached())
        .unwrap_or(0);
    if relation.query.is_none() {
        subject.rows = tx
            .session
            .attempt_json(&subject.sample())?
            .unwrap_or_default();
        if subject.rows.is_empty() && relation.partition_by.is_none() {
            survey.without_rows.insert(name.to_owned());
        }
    }
    let mut probes = subject.probes_of_migrator(&survey.subjects);
    probes.extend(subject.writes_into_branches_of_triggers(&card));
    probes.extend(subject.deletes_of_parents(&card));
    send_each(tx, name, of_rows, &migrator, &probes, survey)?;

    let quoted = quote_literal(&subject.sql_name);
    let mut has_a_grant = format!(
        "(has_any_column_privilege(role, {quoted}, 'SELECT, INSERT, UPDATE') OR has_table_privilege(role, {quoted}, 'DELETE'))"
    );
    // The stand-in speaks for the owner, whom only the embedded engine takes over from the history.
    if subject.has_row_security_for_everyone() {
        has_a_grant += &format!(
            " AND role <> (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = {quoted}::regclass)"
        );
    }
    let mut senders: Vec<_> = roles_where(tx, &survey.roles, &has_a_grant)?
        .into_iter()
        .map(as_role)
        .collect();
    if platform.is_none() {
        senders.extend(subject.other_owner());
    }
    send_each(
        tx,
        name,
        of_rows,
        &senders,
        &subject.probes_of_roles(),
        survey,
    )
}
