//! Binds queries: `WITH`, set operations, and the clauses of a `SELECT`.

use std::rc::Rc;

use sqlparser::ast::{self, Expr, SelectItem, SetExpr};

use super::{
    Binder, Block, BlockId, ColumnRef, Cte, Literal, Opaque, Origin, Scope, SetOperator, Source,
    SourceId, Term, fold, name_parts,
};

impl Binder<'_> {
    /// Builds a block with a scope of its own.
    pub(super) fn in_scope(&mut self, fill: impl FnOnce(&mut Self, &mut Block)) -> BlockId {
        let mut block = Block::default();
        self.scopes.push(Scope::default());
        fill(self, &mut block);
        self.scopes.pop();
        self.add_block(block)
    }

    pub(super) fn query(&mut self, query: &ast::Query) -> BlockId {
        let outer_ctes = self.ctes.len();
        for with in query.with.iter() {
            let depth = self.scopes.len();
            let define = |cte: &ast::Cte| Cte {
                name: fold(&cte.alias.name),
                definition: Some(Rc::new(cte.clone())),
                is_recursive: with.recursive,
                depth,
                last: None,
            };
            self.ctes.extend(with.cte_tables.iter().map(define));
        }
        let order_by = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(ast::OrderByKind::Expressions(items)) => items.as_slice(),
            _ => &[],
        };
        let block = self.body(&query.body, order_by);
        self.bound.blocks[block].locks_rows |= !query.locks.is_empty();
        let limit = match (&query.limit_clause, &query.fetch) {
            (
                Some(ast::LimitClause::LimitOffset {
                    limit: Some(limit), ..
                }),
                _,
            ) => Some(self.term(limit)),
            (_, Some(fetch)) if fetch.with_ties => Some(Term::Other(Vec::new())),
            (_, Some(fetch)) => Some(
                fetch
                    .quantity
                    .as_ref()
                    .map_or(Term::Literal(Literal::Number("1".into())), |rows| {
                        self.term(rows)
                    }),
            ),
            _ => None,
        };
        if let Some(mut limit) = limit.filter(|limit| !limit.is_null()) {
            // The rows that `OFFSET` passes over are locked too.
            if let Some(ast::LimitClause::LimitOffset {
                offset: Some(offset),
                ..
            }) = &query.limit_clause
                && !query.locks.is_empty()
            {
                limit = Term::Operator(
                    "+".into(),
                    Box::new(limit),
                    Box::new(self.term(&offset.value)),
                );
            }
            self.bound.blocks[block].limit = Some(limit);
        }
        // One that nothing reads can still write.
        for position in (outer_ctes..self.ctes.len()).rev() {
            if self.ctes[position].last.is_none() {
                self.cte(position);
            }
        }
        self.ctes.truncate(outer_ctes);
        block
    }

    /// Each use is bound on its own, so that a condition on one says nothing of another.
    pub(super) fn cte(&mut self, position: usize) -> Source {
        let cte = self.ctes[position].clone();
        let may_bind = cte.last.is_none() || self.may_copy();
        let definition = match &cte.definition {
            Some(definition) if may_bind => definition,
            _ => return cte.last.unwrap_or_else(|| Source::opaque(&cte.name)),
        };
        let (later, inner_scopes) = (
            self.ctes.split_off(position),
            self.scopes.split_off(cte.depth.min(self.scopes.len())),
        );
        if cte.is_recursive {
            let last = Some(
                Source {
                    origin: Origin::Opaque(Opaque::Recursion),
                    ..Source::opaque(&cte.name)
                }
                .renamed(Some(&definition.alias)),
            );
            self.ctes.push(Cte {
                definition: None,
                last,
                ..cte.clone()
            });
        }
        let block = self.query(&definition.query);
        let source = self.block_source(block).renamed(Some(&definition.alias));
        self.ctes.splice(position.., later);
        self.scopes
            .splice(cte.depth.min(self.scopes.len()).., inner_scopes);
        self.ctes[position].last = Some(source.clone());
        source
    }

    fn body(&mut self, body: &SetExpr, order_by: &[ast::OrderByExpr]) -> BlockId {
        match body {
            SetExpr::Select(select) => {
                self.in_scope(|binder, block| binder.select(select, order_by, block))
            }
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation {
                left,
                right,
                op,
                set_quantifier,
            } => {
                let arms = vec![self.body(left, &[]), self.body(right, &[])];
                let first = &self.bound.blocks[arms[0]];
                let outputs = computed_outputs(first.outputs.iter().map(|(name, _)| name.clone()));
                let distinct = (*set_quantifier != ast::SetQuantifier::All)
                    .then(|| outputs.iter().map(|(_, term)| term.clone()).collect());
                self.add_block(Block {
                    set_operator: Some(match op {
                        ast::SetOperator::Union => SetOperator::Union,
                        ast::SetOperator::Intersect => SetOperator::Intersect,
                        _ => SetOperator::Except,
                    }),
                    outputs,
                    has_unknown_outputs: first.has_unknown_outputs,
                    distinct,
                    arms,
                    ..Block::default()
                })
            }
            SetExpr::Values(values) => {
                let width = values.rows.first().map_or(0, |row| row.content.len());
                let outputs = computed_outputs((1..=width).map(|number| format!("column{number}")));
                let other_terms = self.terms(values.rows.iter().flat_map(|row| &row.content));
                self.add_block(Block {
                    outputs,
                    other_terms,
                    values_rows: Some(values.rows.len()),
                    ..Block::default()
                })
            }
            SetExpr::Table(table) => self.in_scope(|binder, block| {
                let parts: Vec<String> = table
                    .schema_name
                    .iter()
                    .chain(&table.table_name)
                    .map(fold)
                    .collect();
                let source = binder.named_source(&parts, true);
                let source = binder.add_source(source, block);
                binder.expand_star(&[source], block);
            }),
            SetExpr::Insert(statement)
            | SetExpr::Update(statement)
            | SetExpr::Delete(statement)
            | SetExpr::Merge(statement) => self
                .statement(statement)
                .unwrap_or_else(|| self.add_block(Block::default())),
        }
    }

    fn select(&mut self, select: &ast::Select, order_by: &[ast::OrderByExpr], block: &mut Block) {
        self.bound.creates_a_table |= select.into.is_some();
        for item in &select.from {
            self.join_tree(item, block);
        }
        block.filter = self.conjuncts(select.selection.as_ref());
        for ast::NamedWindowDefinition(name, window) in &select.named_window {
            if let ast::NamedWindowExpr::WindowSpec(ast::WindowSpec {
                window_name: None,
                partition_by,
                ..
            }) = window
            {
                let partition = self.terms(partition_by);
                self.scope().partitions.insert(fold(name), partition);
            }
        }
        self.outputs(&select.projection, block);
        if let ast::GroupByExpr::Expressions(keys, _) = &select.group_by {
            // `GROUP BY` prefers an input column to an output of the same name; `ORDER BY` does the opposite.
            block.group_by = keys
                .iter()
                .map(|key| self.output_or_term(key, block, false))
                .collect();
        }
        block.distinct = match &select.distinct {
            Some(ast::Distinct::Distinct) => {
                Some(block.outputs.iter().map(|(_, term)| term.clone()).collect())
            }
            Some(ast::Distinct::On(keys)) => Some(
                keys.iter()
                    .map(|key| self.output_or_term(key, block, true))
                    .collect(),
            ),
            _ => None,
        };
        block.other_terms = self.conjuncts(select.having.as_ref());
        block.implied = block
            .other_terms
            .iter()
            .filter(|term| !term.has_aggregate())
            .cloned()
            .collect();
        block
            .other_terms
            .extend(self.parts_of(&select.named_window, 0));
        for (position, item) in order_by.iter().enumerate() {
            let term = self.output_or_term(&item.expr, block, true);
            let is_descending = matches!(item.options.sort, Some(ast::OrderBySort::Desc));
            if position == 0 && is_descending && item.options.nulls_first.is_none() {
                block.descending_key = Some(term.clone());
            }
            block.other_terms.push(term);
        }
    }

    fn output_or_term(&mut self, expression: &Expr, block: &Block, prefer_output: bool) -> Term {
        let output = match expression {
            Expr::Value(value) => value
                .to_string()
                .parse::<usize>()
                .ok()
                .and_then(|number| block.outputs.get(number.checked_sub(1)?)),
            Expr::Identifier(ident) => {
                let name = fold(ident);
                let is_input = block
                    .sources
                    .iter()
                    .any(|source| self.bound.sources[*source].columns.contains(&name));
                block
                    .outputs
                    .iter()
                    .find(|(output, _)| *output == name && (prefer_output || !is_input))
            }
            _ => None,
        };
        output.map_or_else(|| self.term(expression), |(_, term)| term.clone())
    }

    pub(super) fn outputs(&mut self, items: &[SelectItem], block: &mut Block) {
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expression) => {
                    let term = self.term(expression);
                    block
                        .outputs
                        .push((self.default_name(expression, &term), term));
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    block.outputs.push((fold(alias), self.term(expr)))
                }
                SelectItem::Wildcard(_) => self.expand_star(&block.sources.clone(), block),
                SelectItem::QualifiedWildcard(
                    ast::SelectItemQualifiedWildcardKind::ObjectName(name),
                    _,
                ) => {
                    match name_parts(name)
                        .last()
                        .and_then(|alias| self.source_named(alias))
                    {
                        Some(source) => self.expand_star(&[source], block),
                        None => block.has_unknown_outputs = true,
                    }
                }
                other => {
                    block.other_terms.extend(self.parts_of(other, 0));
                    block.has_unknown_outputs = true;
                }
            }
        }
    }

    pub(super) fn expand_star(&mut self, sources: &[SourceId], block: &mut Block) {
        let merged = if sources.len() > 1 {
            self.scope().merged.clone()
        } else {
            Vec::new()
        };
        block.outputs.extend(merged.iter().cloned());
        for &source in sources {
            block.has_unknown_outputs |= self.bound.sources[source].open;
            for (position, name) in self.bound.sources[source].columns.iter().enumerate() {
                if !merged.iter().any(|(merged, _)| merged == name) {
                    block.outputs.push((
                        name.clone(),
                        Term::Column(ColumnRef {
                            source,
                            name: name.clone(),
                            position: Some(position),
                        }),
                    ));
                }
            }
        }
    }

    /// The name that the server gives an output without an alias.
    fn default_name(&self, expression: &Expr, term: &Term) -> String {
        match (expression, term.without_casts()) {
            (Expr::Identifier(ident), _) => fold(ident),
            (_, Term::Column(column)) => column.name.clone(),
            (_, Term::Call(call)) => call.name.clone(),
            (_, Term::Subquery(block)) => self.bound.blocks[*block]
                .outputs
                .first()
                .map(|(name, _)| name.clone())
                .unwrap_or_default(),
            _ => expression
                .to_string()
                .chars()
                .take_while(char::is_ascii_alphabetic)
                .collect::<String>()
                .to_lowercase(),
        }
    }
}

/// Outputs that come from no single column. Each gets a term of its own, so that keys can tell them apart.
fn computed_outputs(names: impl Iterator<Item = String>) -> Vec<(String, Term)> {
    let placeholder =
        |position: usize| Term::Other(vec![Term::Literal(Literal::Number(position.to_string()))]);
    names
        .enumerate()
        .map(|(position, name)| (name, placeholder(position)))
        .collect()
}
