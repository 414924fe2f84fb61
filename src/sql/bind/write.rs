//! Binds `INSERT`, `UPDATE`, `DELETE` and `MERGE`.

use sqlparser::ast::{self, Statement, TableFactor};

use super::{Binder, Block, BlockId, Source, SourceId, Term, Verb, Write, fold, name_parts};

impl Binder<'_> {
    pub(super) fn statement(&mut self, statement: &Statement) -> Option<BlockId> {
        Some(match statement {
            Statement::Query(query) => self.query(query),
            Statement::Insert(insert) => self.insert(insert),
            Statement::Update(update) => {
                self.in_scope(|binder, block| binder.update(update, block))
            }
            Statement::Delete(delete) => {
                self.in_scope(|binder, block| binder.delete(delete, block))
            }
            Statement::Merge(merge) => self.in_scope(|binder, block| {
                let target = binder.target(Some(&merge.table), block);
                binder.factor(&merge.source, block);
                block.filter = binder.conjuncts(Some(&merge.on));
                block.other_terms = binder.parts_of(&merge.clauses, 0);
                block.has_unknown_outputs = true;
                let changing = || {
                    merge.clauses.iter().filter(|clause| {
                        matches!(
                            clause.action,
                            ast::MergeAction::Update(_) | ast::MergeAction::Delete { .. }
                        )
                    })
                };
                // `ON` is no limit on the rows that it does not match, and a clause's own condition is one that we do not follow.
                if changing()
                    .any(|clause| clause.clause_kind == ast::MergeClauseKind::NotMatchedBySource)
                {
                    block.filter = vec![Term::Other(std::mem::take(&mut block.filter))];
                } else if changing().all(|clause| clause.predicate.is_some()) {
                    block.filter.push(Term::Other(Vec::new()));
                }
                let verb = if changing().next().is_some() {
                    Verb::Merge
                } else {
                    Verb::Insert
                };
                let mut assigned = Vec::new();
                for clause in changing() {
                    if let ast::MergeAction::Update(update) = &clause.action
                        && let ast::MergeUpdateKind::Set(assignments) = &update.kind
                    {
                        assigned.extend(binder.assignments(target, assignments));
                    }
                }
                block.write = Some(Write {
                    verb,
                    target,
                    assigned,
                    updates_conflicts: false,
                });
            }),
            _ => return None,
        })
    }

    fn target(&mut self, table: Option<&TableFactor>, block: &mut Block) -> SourceId {
        let source = match table {
            Some(TableFactor::Table { name, alias, .. }) => self
                .named_source(&name_parts(name), false)
                .renamed(alias.as_ref()),
            _ => Source::opaque(""),
        };
        self.add_source(source, block)
    }

    fn update(&mut self, update: &ast::Update, block: &mut Block) {
        let target = self.target(Some(&update.table.relation), block);
        if let Some(
            ast::UpdateTableFromKind::AfterSet(items) | ast::UpdateTableFromKind::BeforeSet(items),
        ) = &update.from
        {
            for item in items {
                self.join_tree(item, block);
            }
        }
        block.write = Some(Write {
            verb: Verb::Update,
            target,
            assigned: self.assignments(target, &update.assignments),
            updates_conflicts: false,
        });
        block.filter = self.conjuncts(update.selection.as_ref());
        self.outputs(update.returning.as_deref().unwrap_or_default(), block);
    }

    fn delete(&mut self, delete: &ast::Delete, block: &mut Block) {
        let (ast::FromTable::WithFromKeyword(tables) | ast::FromTable::WithoutKeyword(tables)) =
            &delete.from;
        let target = self.target(tables.first().map(|table| &table.relation), block);
        for item in delete.using.iter().flatten() {
            self.join_tree(item, block);
        }
        block.write = Some(Write {
            verb: Verb::Delete,
            target,
            assigned: Vec::new(),
            updates_conflicts: false,
        });
        block.filter = self.conjuncts(delete.selection.as_ref());
        self.outputs(delete.returning.as_deref().unwrap_or_default(), block);
    }

    fn insert(&mut self, insert: &ast::Insert) -> BlockId {
        let rows = insert.source.as_ref().map(|query| self.query(query));
        self.in_scope(|binder, block| {
            let mut table = match &insert.table {
                ast::TableObject::TableName(name) => binder.named_source(&name_parts(name), false),
                _ => Source::opaque(""),
            };
            if let Some(alias) = &insert.table_alias {
                table.alias = fold(&alias.alias);
            }
            let mut columns: Vec<String> = insert
                .columns
                .iter()
                .filter_map(|name| name_parts(name).into_iter().next())
                .collect();
            if let Some(rows) = rows.map(|rows| &binder.bound.blocks[rows])
                && columns.is_empty()
            {
                let width = if rows.has_unknown_outputs {
                    usize::MAX
                } else {
                    rows.outputs.len()
                };
                columns = table.columns.iter().take(width).cloned().collect();
            }
            let target = binder.add_source(table.clone(), block);
            let mut assigned: Vec<_> = columns
                .into_iter()
                .map(|column| binder.assignment(target, column, Term::Other(Vec::new())))
                .collect();
            binder.outputs(insert.returning.as_deref().unwrap_or_default(), block);
            let mut updates_conflicts = false;
            if let Some(ast::OnInsert::OnConflict(ast::OnConflict {
                action: ast::OnConflictAction::DoUpdate(update),
                ..
            })) = &insert.on
            {
                updates_conflicts = true;
                binder.add_source(
                    Source {
                        alias: "excluded".into(),
                        ..table
                    },
                    &mut Block::default(),
                );
                assigned.extend(binder.assignments(target, &update.assignments));
                block.other_terms = binder.conjuncts(update.selection.as_ref());
            }
            block.arms.extend(rows);
            block.write = Some(Write {
                verb: Verb::Insert,
                target,
                assigned,
                updates_conflicts,
            });
        })
    }

    fn assignments(
        &mut self,
        target: SourceId,
        assignments: &[ast::Assignment],
    ) -> Vec<(String, Term)> {
        let mut assigned = Vec::new();
        for assignment in assignments {
            let value = self.term(&assignment.value);
            let names = match &assignment.target {
                ast::AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
                ast::AssignmentTarget::Tuple(names) => names,
            };
            for column in names
                .iter()
                .filter_map(|name| name_parts(name).into_iter().next())
            {
                assigned.push(self.assignment(target, column, value.clone()));
            }
        }
        assigned
    }

    /// Looks the column up, so that one that the card lacks is reported.
    fn assignment(&mut self, target: SourceId, column: String, value: Term) -> (String, Term) {
        self.column(&[self.bound.sources[target].alias.clone()], &column);
        (column, value)
    }
}
