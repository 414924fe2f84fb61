//! Binds `FROM`: tables, views, CTEs, subqueries, functions and joins.

use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};

use super::{
    Binder, Block, BlockId, Join, Literal, Opaque, Origin, Source, SourceId, Term, fold,
    name_parts, parse,
};
use crate::card::name;

impl Source {
    pub(super) fn opaque(alias: &str) -> Self {
        Self {
            alias: alias.to_owned(),
            origin: Origin::Opaque(Opaque::Unknown),
            columns: Vec::new(),
            open: true,
            function: None,
        }
    }

    pub(super) fn renamed(mut self, alias: Option<&ast::TableAlias>) -> Self {
        let Some(alias) = alias else { return self };
        self.alias = fold(&alias.name);
        let kept = self
            .columns
            .split_off(alias.columns.len().min(self.columns.len()));
        self.columns = alias
            .columns
            .iter()
            .map(|column| fold(&column.name))
            .chain(kept)
            .collect();
        self
    }
}

impl Binder<'_> {
    /// Returns the sources that this item of `FROM` brings.
    pub(super) fn join_tree(
        &mut self,
        item: &ast::TableWithJoins,
        block: &mut Block,
    ) -> Vec<SourceId> {
        let mut left = self.factor(&item.relation, block);
        for join in &item.joins {
            let right = self.factor(&join.relation, block);
            let both = [&left[..], &right[..]].concat();
            let (constraint, optional) = match &join.join_operator {
                JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => {
                    (constraint, right.clone())
                }
                JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => {
                    (constraint, left.clone())
                }
                JoinOperator::FullOuter(constraint) => (constraint, both.clone()),
                JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => {
                    (constraint, Vec::new())
                }
                _ => (&JoinConstraint::None, Vec::new()),
            };
            let conditions = self.join_conditions(constraint, &left, &right, &optional);
            let on_purpose = matches!(join.join_operator, JoinOperator::CrossJoin(_))
                || conditions == [Term::Literal(Literal::Bool(true))];
            block.joins.push(Join {
                conditions,
                optional,
                crossed: if on_purpose { both.clone() } else { Vec::new() },
            });
            left = both;
        }
        left
    }

    fn join_conditions(
        &mut self,
        constraint: &JoinConstraint,
        left: &[SourceId],
        right: &[SourceId],
        optional: &[SourceId],
    ) -> Vec<Term> {
        let sources = &self.bound.sources;
        let owner = |side: &[SourceId], column: &String| {
            side.iter()
                .copied()
                .find(|source| sources[*source].columns.contains(column))
        };
        let shared: Vec<String> = match constraint {
            JoinConstraint::On(condition) => return self.conjuncts(Some(condition)),
            JoinConstraint::Using(names) | JoinConstraint::UsingAlias(names, _) => {
                names.iter().flat_map(name_parts).collect()
            }
            JoinConstraint::Natural => right
                .iter()
                .flat_map(|source| &sources[*source].columns)
                .filter(|column| owner(left, column).is_some())
                .cloned()
                .collect(),
            JoinConstraint::None => Vec::new(),
        };
        let pairs: Vec<_> = shared
            .into_iter()
            .map(|column| {
                (
                    [left, right].map(|side| owner(side, &column).unwrap_or(side[0])),
                    column,
                )
            })
            .collect();
        let mut conditions = Vec::new();
        for (sides, column) in pairs {
            let [one, other] = sides.map(|source| self.reference(source, &column));
            let merged = match sides.map(|source| optional.contains(&source)) {
                [true, true] => Term::Other(vec![one.clone(), other.clone()]),
                [true, false] => other.clone(),
                _ => one.clone(),
            };
            self.scope().merged.push((column, merged));
            conditions.push(Term::operator("=", one, other));
        }
        conditions
    }

    pub(super) fn factor(&mut self, factor: &TableFactor, block: &mut Block) -> Vec<SourceId> {
        let (source, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                ..
            } => (self.named_source(&name_parts(name), true), alias),
            TableFactor::Table {
                name,
                alias,
                args: Some(ast::TableFunctionArgs { args, .. }),
                ..
            }
            | TableFactor::Function {
                name, args, alias, ..
            } => {
                let arguments = self.arguments(args);
                (
                    self.function_source(name_parts(name).pop().unwrap_or_default(), arguments),
                    alias,
                )
            }
            TableFactor::UNNEST {
                alias, array_exprs, ..
            } => {
                let arguments = self.terms(array_exprs);
                (self.function_source("unnest".into(), arguments), alias)
            }
            TableFactor::Derived {
                lateral,
                subquery,
                alias,
                ..
            } => {
                // Only a lateral subquery sees its neighbours.
                let hidden = (!lateral).then(|| std::mem::take(self.scope()));
                let inner = self.query(subquery);
                if let Some(scope) = hidden {
                    *self.scope() = scope;
                }
                (self.block_source(inner), alias)
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias: None,
            } => {
                return self.join_tree(table_with_joins, block);
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                let inner = self.in_scope(|binder, inner| {
                    let sources = binder.join_tree(table_with_joins, inner);
                    binder.expand_star(&sources, inner);
                });
                (self.block_source(inner), alias)
            }
            TableFactor::JsonTable { alias, .. } | TableFactor::XmlTable { alias, .. } => {
                (Source::opaque(""), alias)
            }
            _ => (Source::opaque(""), &None),
        };
        vec![self.add_source(source.renamed(alias.as_ref()), block)]
    }

    pub(super) fn add_source(&mut self, source: Source, block: &mut Block) -> SourceId {
        let id = self.bound.sources.len();
        self.bound.sources.push(source);
        self.scope().sources.push(id);
        block.sources.push(id);
        id
    }

    fn function_source(&mut self, name: String, arguments: Vec<Term>) -> Source {
        let source = Source {
            origin: Origin::Function(arguments),
            function: Some(name.clone()),
            ..Source::opaque(&name)
        };
        self.bound.functions.insert(name);
        source
    }

    pub(super) fn block_source(&self, id: BlockId) -> Source {
        let block = &self.bound.blocks[id];
        let columns = block.outputs.iter().map(|(name, _)| name.clone()).collect();
        Source {
            origin: Origin::Block(id, None),
            columns,
            open: block.has_unknown_outputs,
            ..Source::opaque("")
        }
    }

    /// A CTE hides a table of its name, except as the target of a write.
    pub(super) fn named_source(&mut self, parts: &[String], may_be_cte: bool) -> Source {
        let (alias, schemas) = match parts {
            [.., schema, alias] => (alias, std::slice::from_ref(schema)),
            [alias] => (alias, self.search_path),
            [] => return Source::opaque(""),
        };
        if let Some(position) = self
            .ctes
            .iter()
            .rposition(|cte| may_be_cte && parts.len() == 1 && cte.name == *alias)
        {
            return self.cte(position);
        }
        let mut candidates = schemas
            .iter()
            .map(|schema| name::member(&name::quote_unless_plain(schema), alias));
        let Some((qualified, relation)) = candidates
            .clone()
            .find_map(|name| self.card.relation(&name).map(|relation| (name, relation)))
        else {
            let is_system = alias.starts_with("pg_")
                || ["pg_catalog", "information_schema"].contains(&parts[0].as_str());
            if is_system {
                return Source {
                    origin: Origin::Opaque(Opaque::SystemCatalog),
                    ..Source::opaque(alias)
                };
            }
            self.bound.unresolved.extend(candidates.next());
            return Source::opaque(alias);
        };
        let origin = match relation.query.as_deref() {
            Some(query) if !relation.materialized => self
                .view(&qualified, query)
                .map_or(Origin::Opaque(Opaque::Unknown), |block| {
                    Origin::Block(block, Some(qualified))
                }),
            _ => Origin::Table(qualified),
        };
        Source {
            alias: alias.clone(),
            origin,
            columns: relation
                .columns
                .iter()
                .map(|column| column.name.clone())
                .collect(),
            open: false,
            function: None,
        }
    }

    fn view(&mut self, name: &str, query: &str) -> Option<BlockId> {
        if let Some(known) = self
            .views
            .get(name)
            .filter(|known| known.is_none() || !self.may_copy())
        {
            return *known;
        }
        self.views.insert(name.to_owned(), None);
        let Ok(statement) = parse(query) else {
            // We cannot tell what it calls, so it must not take the card route.
            self.bound.functions.insert(name.to_owned());
            return None;
        };
        let outside = (
            std::mem::take(&mut self.scopes),
            std::mem::take(&mut self.ctes),
            self.bound.unresolved.clone(),
            self.in_view,
        );
        self.in_view = true;
        let block = self.statement(&statement);
        (self.scopes, self.ctes, self.bound.unresolved, self.in_view) = outside;
        self.views.insert(name.to_owned(), block);
        block
    }
}
