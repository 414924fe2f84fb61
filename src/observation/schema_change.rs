//! What happened between two cards of one database. Objects are followed by id, so a rename is not a drop.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::card::name::{self, QualifiedName};
use crate::card::{Card, Column, Id, Objects, Relation, Type};

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Noun {
    Table,
    View,
    Column,
    Constraint,
    Index,
    Trigger,
    Policy,
    Type,
    Label,
    Function,
    Sequence,
    Privilege,
}

#[derive(Clone, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Transition {
    Added,
    Dropped,
    Altered,
    #[strum(to_string = "renamed to {0}")]
    Renamed(String),
}

#[derive(Clone, Debug)]
pub struct Change {
    pub noun: Noun,
    pub transition: Transition,
    /// The table, view, type, function or role, by its name before the statement if it had one.
    pub owner: String,
    /// Its name after the statement.
    pub owner_after: String,
    /// The unquoted name of a column, constraint, index, trigger, policy or label.
    pub member: Option<String>,
    pub owner_id: Id,
    /// When the member is a column.
    pub column_id: Option<Id>,
}

impl Change {
    fn of_whole(
        noun: Noun,
        transition: Transition,
        owner: &str,
        owner_after: &str,
        owner_id: Id,
    ) -> Self {
        let (owner, owner_after) = (owner.to_owned(), owner_after.to_owned());
        Self {
            noun,
            transition,
            owner,
            owner_after,
            member: None,
            owner_id,
            column_id: None,
        }
    }

    pub fn object(&self) -> QualifiedName {
        let name = match (&self.member, self.noun) {
            (Some(index), Noun::Index) => name::sibling(&self.owner, index),
            (Some(privilege), Noun::Privilege) => format!("{privilege} TO {}", self.owner),
            (Some(member), _) => name::member(&self.owner, member),
            (None, _) => self.owner.clone(),
        };
        QualifiedName::from(&name)
    }

    pub fn is(&self, noun: Noun, transition: &Transition) -> bool {
        self.noun == noun && self.transition == *transition
    }

    pub fn member(&self) -> &str {
        self.member.as_deref().unwrap_or_default()
    }
}

pub fn changes(before: &Card, after: &Card) -> Vec<Change> {
    fn no_members<T>(_: &T, _: &T) -> Vec<MemberChange> {
        Vec::new()
    }
    let mut found = [
        compare(
            Noun::Table,
            &before.tables,
            &after.tables,
            |table| table.id,
            relation_members,
        ),
        compare(
            Noun::View,
            &before.views,
            &after.views,
            |view| view.id,
            relation_members,
        ),
        compare(
            Noun::Type,
            &before.types,
            &after.types,
            |data_type| data_type.id,
            type_members,
        ),
        compare(
            Noun::Function,
            &before.functions,
            &after.functions,
            |function| function.id,
            no_members,
        ),
        compare(
            Noun::Sequence,
            &before.sequences,
            &after.sequences,
            |sequence| sequence.id,
            no_members,
        ),
    ]
    .concat();
    // Privileges are listed by name, so a drop or a rename would look like a grant.
    if found
        .iter()
        .all(|change| matches!(change.transition, Transition::Added | Transition::Altered))
    {
        let (had, has) = (grants(before), grants(after));
        let granted = has
            .difference(&had)
            .filter(|(_, grant)| !grant.starts_with("NO "))
            .copied();
        let restored = had
            .difference(&has)
            .filter_map(|(role, grant)| Some((*role, grant.strip_prefix("NO ")?)));
        for (role, grant) in granted.chain(restored) {
            let whole = Change::of_whole(
                Noun::Privilege,
                Transition::Added,
                role,
                role,
                Id::default(),
            );
            found.push(Change {
                member: Some(grant.to_owned()),
                ..whole
            });
        }
    }
    found
}

fn grants(card: &Card) -> BTreeSet<(&str, &str)> {
    card.privileges
        .iter()
        .flat_map(|(role, grants)| {
            grants
                .iter()
                .map(move |grant| (role.as_str(), grant.as_str()))
        })
        .collect()
}

struct MemberChange {
    noun: Noun,
    name: String,
    column_id: Option<Id>,
    transition: Transition,
}

impl MemberChange {
    fn new(noun: Noun, name: &str, transition: Transition) -> Self {
        Self {
            noun,
            name: name.to_owned(),
            column_id: None,
            transition,
        }
    }

    fn of_column(column: &Column, transition: Transition) -> Self {
        Self {
            column_id: Some(column.id),
            ..Self::new(Noun::Column, &column.name, transition)
        }
    }

    fn within(self, whole: &Change) -> Change {
        let Self {
            noun,
            name,
            column_id,
            transition,
        } = self;
        Change {
            noun,
            transition,
            member: Some(name),
            column_id,
            ..whole.clone()
        }
    }
}

fn compare<T: PartialEq + Default>(
    noun: Noun,
    before: &Objects<T>,
    after: &Objects<T>,
    id: fn(&T) -> Id,
    members: fn(&T, &T) -> Vec<MemberChange>,
) -> Vec<Change> {
    let mut found = Vec::new();
    let mut unmatched: HashMap<Id, (&String, &Arc<T>)> = after
        .iter()
        .map(|(name, object)| (id(object), (name, object)))
        .collect();
    for (name, old) in before {
        let Some((new_name, new)) = unmatched.remove(&id(old)) else {
            found.push(Change::of_whole(
                noun,
                Transition::Dropped,
                name,
                name,
                id(old),
            ));
            continue;
        };
        if new_name != name {
            found.push(Change::of_whole(
                noun,
                Transition::Renamed(new_name.clone()),
                name,
                new_name,
                id(old),
            ));
        }
        if !Arc::ptr_eq(old, new) && old != new {
            let whole = Change::of_whole(noun, Transition::Altered, name, new_name, id(old));
            found.extend(
                members(old, new)
                    .into_iter()
                    .map(|member| member.within(&whole)),
            );
            found.push(whole);
        }
    }
    for (name, new) in after
        .iter()
        .filter(|(_, new)| unmatched.contains_key(&id(new)))
    {
        let whole = Change::of_whole(noun, Transition::Added, name, name, id(new));
        found.push(whole.clone());
        for member in members(&T::default(), new) {
            if member.noun != Noun::Column && member.noun != Noun::Label {
                found.push(member.within(&whole));
            }
        }
    }
    found
}

fn relation_members(old: &Relation, new: &Relation) -> Vec<MemberChange> {
    let mut members = Vec::new();
    for column in &old.columns {
        let transition = match new.column_by_id(column.id) {
            None => Transition::Dropped,
            Some(other) if other.name != column.name => Transition::Renamed(other.name.clone()),
            Some(other) if other != column => Transition::Altered,
            Some(_) => continue,
        };
        members.push(MemberChange::of_column(column, transition));
    }
    let added = new
        .columns
        .iter()
        .filter(|column| old.column_by_id(column.id).is_none());
    members.extend(added.map(|column| MemberChange::of_column(column, Transition::Added)));
    members.extend(by_name(
        Noun::Constraint,
        &old.constraints,
        &new.constraints,
    ));
    members.extend(by_name(Noun::Index, &old.indexes, &new.indexes));
    members.extend(by_name(Noun::Trigger, &old.triggers, &new.triggers));
    members.extend(by_name(Noun::Policy, &old.policies, &new.policies));
    members
}

fn type_members(old: &Type, new: &Type) -> Vec<MemberChange> {
    let mut members = by_name(Noun::Constraint, &old.constraints, &new.constraints);
    // One statement adds or renames one label, and none can be dropped in place.
    if let (Some(old), Some(new)) = (&old.labels, &new.labels) {
        let mut fresh = new.iter().filter(|label| !old.contains(label));
        for gone in old.iter().filter(|label| !new.contains(label)) {
            let transition = fresh.next().map_or(Transition::Dropped, |label| {
                Transition::Renamed(label.clone())
            });
            members.push(MemberChange::new(Noun::Label, gone, transition));
        }
        members.extend(fresh.map(|label| MemberChange::new(Noun::Label, label, Transition::Added)));
    }
    members
}

fn by_name<T: PartialEq>(
    noun: Noun,
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
) -> Vec<MemberChange> {
    let mut members = Vec::new();
    for (name, value) in old {
        match new.get(name) {
            None => members.push(MemberChange::new(noun, name, Transition::Dropped)),
            Some(other) if other != value => {
                members.push(MemberChange::new(noun, name, Transition::Altered))
            }
            Some(_) => {}
        }
    }
    let added = new.keys().filter(|name| !old.contains_key(*name));
    members.extend(added.map(|name| MemberChange::new(noun, name, Transition::Added)));
    members
}
