use std::collections::BTreeSet;

use crate::ledger::{Kind, RuleId, Severity, code, code_list};
use crate::rules::{Check, Claim, Context, Rule, THE_STATEMENT};
use crate::sql::bind::{Block, Bound, ColumnRef, Literal, Origin, SourceId, Term, Verb};

pub const RULE: Rule = Rule {
    id: RuleId("missing-filter"),
    page: include_str!("../../../docs/rules/missing-filter.md"),
    needs: &[&[Kind::StatementShape]],
    checks: &[
        Check::EveryStatement(required_filters),
        Check::EveryStatement(unjoined_tables),
    ],
};

/// Columns of tables, as a source and a name.
type Columns<'a> = BTreeSet<(SourceId, &'a str)>;

fn required_filters(context: &Context) {
    let Some(query) = context.query() else { return };
    let is_inserted_into = |source| {
        query
            .writes()
            .any(|(_, write)| write.verb == Verb::Insert && write.target == source)
    };
    let mut required = Vec::new();
    for &source in query.blocks.iter().flat_map(|block| &block.sources) {
        if let Some(table) = query.table_of(source) {
            required.extend(
                context
                    .required_filters(table)
                    .map(|column| (source, table, column)),
            );
        }
    }
    if required.is_empty() {
        return;
    }
    let constrained = Constraints::of(
        context,
        query,
        &required.iter().map(|(source, ..)| *source).collect(),
    );
    for (source, table, column) in &required {
        if !is_inserted_into(*source) && !constrained.contains(&(*source, column)) {
            let message = format!(
                "Every query of {} must filter on {}, and this one does not.",
                code(table),
                code(column)
            );
            context.report(Claim::new(Severity::Blocking, [table], message));
        }
    }
}

fn unjoined_tables(context: &Context) {
    let Some(query) = context.query() else { return };
    context.each(query.own_blocks(), |block| {
        let apart = unjoined(context, query, block);
        if apart.len() > 1 {
            let names =
                code_list(apart.iter().map(|source| query.table_of(*source).unwrap_or(&query.sources[*source].alias)));
            let message =
                format!("No condition joins {names}, so every row of one is paired with every row of the other.");
            let severity =
                if compares_picked_rows(query, block, &apart) { Severity::Warning } else { Severity::Blocking };
            context.report(Claim::new(severity, THE_STATEMENT, message));
        }
    });
}

/// `cards a, cards b WHERE a.name = 'x' AND b.name = 'y'` sets two rows side by side, if the names happen to be unique.
fn compares_picked_rows(query: &Bound, block: &Block, apart: &[SourceId]) -> bool {
    let is_picked = |source: &SourceId| match query.sources[*source].origin {
        Origin::Block(inner, _) if !query.blocks[inner].filter.is_empty() => true,
        _ => query.picks_by_value(block, *source),
    };
    apart
        .iter()
        .all(|source| query.tables_in(*source) == query.tables_in(apart[0]) && is_picked(source))
}

/// A column is constrained by a value, or by being equal to one that is.
struct Constraints<'a> {
    context: &'a Context<'a>,
    query: &'a Bound,
    constrained: Columns<'a>,
    /// Sources that give one row, whose columns are as good as values.
    single_rows: BTreeSet<SourceId>,
}

impl<'a> Constraints<'a> {
    /// One row of a `guarded` source does not excuse it: it may be another tenant's.
    fn of(context: &'a Context<'a>, query: &'a Bound, guarded: &BTreeSet<SourceId>) -> Columns<'a> {
        let uncorrelated = query
            .blocks
            .iter()
            .filter(|block| query.outer_columns(block).is_empty());
        let single_rows = uncorrelated.flat_map(|block| context.single_rows(query, block));
        let single_rows = single_rows
            .filter(|source| !guarded.contains(source))
            .collect();
        let mut search = Self {
            context,
            query,
            constrained: Columns::new(),
            single_rows,
        };
        loop {
            let count = search.constrained.len();
            for block in &query.blocks {
                for &source in &block.sources {
                    let columns = block
                        .conditions_on(source)
                        .flat_map(|condition| search.constrained_by(condition));
                    let own = columns.filter(|column| column.source == source);
                    let origins: Columns = own.flat_map(|column| search.origins(column)).collect();
                    search.constrained.extend(origins);
                }
            }
            if search.constrained.len() == count {
                return search.constrained;
            }
        }
    }

    /// The columns of tables that a column is, through subqueries and each arm of a set operation.
    fn origins(&self, column: &'a ColumnRef) -> Columns<'a> {
        let mut found = Columns::new();
        let mut pending = BTreeSet::from([column]);
        while let Some(column) = pending.pop_last() {
            match (&self.query.sources[column.source].origin, column.position) {
                (Origin::Block(block, _), Some(position)) => {
                    let outputs = self.query.outputs_at(*block, position);
                    pending.extend(outputs.into_iter().filter_map(|(_, term)| term.as_column()));
                }
                (Origin::Table(_), _) => {
                    found.insert((column.source, column.name.as_str()));
                }
                _ => {}
            }
        }
        found
    }

    fn constrained_by(&self, condition: &'a Term) -> Vec<&'a ColumnRef> {
        let is_known = |column| self.origins(column).is_subset(&self.constrained);
        let is_value = |term: &'a Term| {
            term.columns()
                .all(|column| self.single_rows.contains(&column.source) || is_known(column))
        };
        match condition {
            Term::And(terms) => terms
                .iter()
                .flat_map(|term| self.constrained_by(term))
                .collect(),
            Term::Exists(block) => self.query.blocks[*block]
                .filter
                .iter()
                .flat_map(|term| self.constrained_by(term))
                .collect(),
            Term::Or(terms) => in_all(terms.iter().map(|term| self.constrained_by(term))),
            Term::Operator(operator, tested, value) if operator == "<>" => [
                self.excluded_state(tested, value),
                self.excluded_state(value, tested),
            ]
            .concat(),
            Term::Not(inner) if matches!(**inner, Term::Operator(..)) => {
                let sides = inner.children();
                self.excluded_state(sides[0], sides[1])
            }
            Term::Operator(..) => {
                let with_values = condition
                    .comparisons()
                    .into_iter()
                    .filter(|(_, _, value)| is_value(value));
                with_values
                    .flat_map(|(tested, ..)| always_read(tested))
                    .collect()
            }
            Term::Between(tested, ..) => always_read(tested),
            Term::Case(conditions, results) => {
                let can_be_true = |result: &Term| {
                    !result.is_null() && *result != Term::Literal(Literal::Bool(false))
                };
                // After `CASE a` there is one more condition than there are arms, and none is a test by itself.
                let tests = if conditions.len() < results.len() {
                    &conditions[..]
                } else {
                    &[]
                };
                let arms = results
                    .iter()
                    .enumerate()
                    .filter(|(_, result)| can_be_true(result));
                in_all(arms.map(|(number, result)| {
                    tests
                        .get(number)
                        .into_iter()
                        .chain([result])
                        .flat_map(|term| self.constrained_by(term))
                        .collect()
                }))
            }
            Term::Cast(inner, _) => self.constrained_by(inner),
            Term::Not(inner) if matches!(**inner, Term::IsNull(_)) => inner
                .columns()
                .filter(|column| !matches!(self.context.is_never_null(column), Some((_, Ok(true)))))
                .collect(),
            other => always_read(other),
        }
    }

    /// `state <> 'deleted'` is a filter. `tenant_id <> $1` is none: it reads the rows of all the others.
    fn excluded_state(&self, tested: &'a Term, value: &Term) -> Vec<&'a ColumnRef> {
        let is_spelled_out = value.is_literal()
            || matches!(value, Term::List(items) if items.iter().all(Term::is_literal));
        let is_a_state = |column: &&ColumnRef| {
            !column.name.ends_with("_id") && self.context.key_column(column).is_none()
        };
        tested
            .columns()
            .filter(|column| is_spelled_out && is_a_state(column))
            .collect()
    }
}

fn in_all<'a>(arms: impl Iterator<Item = Vec<&'a ColumnRef>>) -> Vec<&'a ColumnRef> {
    arms.reduce(|all, arm| {
        all.into_iter()
            .filter(|column| arm.contains(column))
            .collect()
    })
    .unwrap_or_default()
}

/// The columns on which a value depends whichever arm of a `CASE`, an `OR` or a `coalesce` gives it.
fn always_read(term: &Term) -> Vec<&ColumnRef> {
    match term {
        Term::Column(column) => vec![column],
        Term::Case(_, arms) | Term::Or(arms) => {
            in_all(arms.iter().filter(|arm| !arm.is_null()).map(always_read))
        }
        // In `coalesce(tenant_id = $1, true)` a null parameter lets every row through.
        Term::Call(call)
            if call.name == "coalesce"
                && call.arguments.first().and_then(Term::as_column).is_none() =>
        {
            let fallbacks = call
                .arguments
                .iter()
                .filter(|argument| **argument != Term::Literal(Literal::Bool(false)));
            in_all(fallbacks.map(always_read))
        }
        other => other.children().into_iter().flat_map(always_read).collect(),
    }
}

/// The sets of sources that conditions, explicit cross joins and lateral references tie together.
fn joined_groups(query: &Bound, block: &Block) -> Vec<BTreeSet<SourceId>> {
    let sources_of = |columns: Vec<&ColumnRef>| {
        columns
            .iter()
            .map(|column| column.source)
            .collect::<BTreeSet<_>>()
    };
    let mut ties: Vec<BTreeSet<SourceId>> = block
        .conditions()
        .map(|condition| sources_of(query.reads(condition)))
        .collect();
    ties.extend(
        block
            .joins
            .iter()
            .map(|join| join.crossed.iter().copied().collect()),
    );
    for &source in &block.sources {
        let mut tie = sources_of(match &query.sources[source].origin {
            Origin::Block(inner, None) => query.outer_columns(&query.blocks[*inner]),
            Origin::Function(arguments) => arguments
                .iter()
                .flat_map(|argument| query.reads(argument))
                .collect(),
            _ => Vec::new(),
        });
        tie.insert(source);
        ties.push(tie);
    }
    let mut groups: Vec<BTreeSet<SourceId>> = Vec::new();
    for mut tie in ties {
        let overlapping: Vec<_> = groups
            .extract_if(.., |group| !group.is_disjoint(&tie))
            .collect();
        tie.extend(overlapping.into_iter().flatten());
        groups.push(tie);
    }
    groups
}

/// One source from each group that no condition ties to the others. A single row multiplies nothing.
fn unjoined<'a>(context: &Context<'a>, query: &'a Bound, block: &'a Block) -> Vec<SourceId> {
    if block.sources.len() < 2 {
        return Vec::new();
    }
    let single_rows = context.single_rows(query, block);
    let is_function =
        |source: &SourceId| matches!(query.sources[*source].origin, Origin::Function(_));
    let has_many_rows = |source: &SourceId| {
        let is_stored = match query.sources[*source].origin {
            Origin::Table(_) => true,
            Origin::Block(inner, _) => !query.blocks[inner].sources.iter().all(is_function),
            Origin::Function(_) | Origin::Opaque(_) => false,
        };
        is_stored && block.sources.contains(source) && !single_rows.contains(source)
    };
    // Groups that are tied to the enclosing query are joined there, and count as one.
    let (own, correlated): (Vec<_>, Vec<_>) = joined_groups(query, block)
        .into_iter()
        .partition(|group| group.iter().all(|source| block.sources.contains(source)));
    let groups = own.iter().chain(correlated.first());
    let mut apart: Vec<SourceId> = groups
        .filter_map(|group| group.iter().copied().find(has_many_rows))
        .collect();
    apart.sort_unstable();
    apart
}

#[cfg(test)]
mod tests {
    use crate::rules::testing::Scenario;

    #[test]
    fn a_required_filter_is_followed_into_each_use_of_a_table() {
        Scenario::queries(
            "SELECT net FROM refunds; -- => missing-filter
             SELECT net FROM refunds WHERE order_id = $1 OR fee = 0; -- => missing-filter
             SELECT net FROM refunds WHERE order_id = :order_id;
             SELECT net FROM refunds WHERE CASE WHEN $2 THEN true ELSE order_id = $1 END; -- => missing-filter
             SELECT net FROM refunds WHERE CASE WHEN $2 THEN order_id = $1 ELSE order_id = $3 END;
             SELECT net FROM refunds WHERE CASE WHEN order_id = $1 THEN fee = 0 ELSE false END;
             SELECT net FROM refunds WHERE $1 = CASE WHEN $2 THEN $1 ELSE order_id END; -- => missing-filter
             SELECT net FROM refunds WHERE coalesce(order_id = $1, true); -- => missing-filter
             SELECT net FROM refunds WHERE order_id <> $1; -- => missing-filter
             SELECT net FROM refunds WHERE order_id NOT IN (1, 2); -- => missing-filter
             SELECT 1 FROM visits WHERE region <> 'gone';
             WITH v AS (SELECT * FROM visits) SELECT 1 FROM v a JOIN v b USING (id) WHERE a.region = 'n'; -- => missing-filter
             WITH v AS (SELECT * FROM visits) SELECT 1 FROM v a JOIN v b USING (id, region) WHERE a.region = 'n';
             SELECT 1 FROM (SELECT region FROM visits UNION ALL SELECT region FROM visits) v WHERE region = 'n';
             SELECT 1 FROM visits WHERE region IS NOT NULL; -- => missing-filter
             SELECT 1 FROM visits v JOIN customers c ON c.city = v.region WHERE c.email = $1;
             SELECT 1 FROM visits v WHERE EXISTS (SELECT FROM customers c WHERE c.email = v.region); -- => missing-filter
             INSERT INTO visits VALUES (1, 'n');",
        )
        .facts("required_filter public.refunds order_id\nrequired_filter public.visits region")
        .with_small_tables()
        .check_marks();
    }

    #[test]
    fn a_cross_join_must_be_meant() {
        Scenario::queries(
            "SELECT 1 FROM orders, customers; -- => missing-filter
             SELECT 1 FROM orders CROSS JOIN customers;
             WITH one AS (INSERT INTO imports (ref) VALUES ($1) RETURNING ref) SELECT 1 FROM orders, one;
             SELECT 1 FROM customers a, customers b WHERE a.city = 'a' AND b.city = 'b'; -- => missing-filter:warning
             SELECT 1 FROM customers a, customers b WHERE a.city = 'a'; -- => missing-filter
             SELECT 1 FROM orders, customers c WHERE c.id = $1;",
        )
        .check_marks();
    }
}
