//! What happened between two cards of one database. Objects are followed by id, so a rename is not a drop.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use crate::card::{Card, Id, Objects, Relation, Type, name};

#[derive(Clone, Copy, Debug, PartialEq)]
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

#[derive(Clone, Debug, PartialEq)]
pub enum Transition {
    Added,
    Dropped,
    Altered,
    /// With the new name.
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
    /// The owner's id, and a column's number.
    pub id: (i64, Option<i64>),
}

impl Change {
    pub fn object(&self) -> String {
        match (&self.member, self.noun) {
            (Some(index), Noun::Index) => name::sibling(&self.owner, index),
            (Some(privilege), Noun::Privilege) => format!("{privilege} TO {}", self.owner),
            (Some(member), _) => name::member(&self.owner, member),
            (None, _) => self.owner.clone(),
        }
    }

    pub fn is(&self, noun: Noun, transition: &Transition) -> bool {
        self.noun == noun && self.transition == *transition
    }

    pub fn member(&self) -> &str {
        self.member.as_deref().unwrap_or_default()
    }
}

impl fmt::Display for Noun {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Transition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Renamed(name) => write!(formatter, "renamed to {name}"),
            other => formatter.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

pub fn changes(before: &Card, after: &Card) -> Vec<Change> {
    let mut found = Vec::new();
    compare(&mut found, Noun::Table, [&before.tables, &after.tables], |table| table.id, relation_members);
    compare(&mut found, Noun::View, [&before.views, &after.views], |view| view.id, relation_members);
    compare(&mut found, Noun::Type, [&before.types, &after.types], |data_type| data_type.id, type_members);
    compare(
        &mut found,
        Noun::Function,
        [&before.functions, &after.functions],
        |function| function.id,
        |_, _| Vec::new(),
    );
    compare(
        &mut found,
        Noun::Sequence,
        [&before.sequences, &after.sequences],
        |sequence| sequence.id,
        |_, _| Vec::new(),
    );
    // Privileges are listed by name, so a drop or a rename would look like a grant.
    if found.iter().all(|change| matches!(change.transition, Transition::Added | Transition::Altered)) {
        let (had, has) = (grants(before), grants(after));
        let granted = has.difference(&had).filter(|(_, grant)| !grant.starts_with("NO ")).copied();
        let restored = had.difference(&has).filter_map(|(role, grant)| Some((*role, grant.strip_prefix("NO ")?)));
        for (role, grant) in granted.chain(restored) {
            let (owner, member) = (role.to_owned(), Some(grant.to_owned()));
            found.push(Change {
                noun: Noun::Privilege,
                transition: Transition::Added,
                owner_after: owner.clone(),
                owner,
                member,
                id: (0, None),
            });
        }
    }
    found
}

fn grants(card: &Card) -> BTreeSet<(&str, &str)> {
    card.privileges
        .iter()
        .flat_map(|(role, grants)| grants.iter().map(move |grant| (role.as_str(), grant.as_str())))
        .collect()
}

/// A member's kind, name, number and fate.
type Member = (Noun, String, Option<i64>, Transition);

fn compare<T: PartialEq + Default>(
    found: &mut Vec<Change>,
    noun: Noun,
    [before, after]: [&Objects<T>; 2],
    id: fn(&T) -> Id,
    members: fn(&T, &T) -> Vec<Member>,
) {
    let mut remaining: HashMap<i64, (&String, &Arc<T>)> =
        after.iter().map(|(name, object)| (id(object).0, (name, object))).collect();
    let mut push = |old: (&String, &T), new_name: &String, (noun, member, number, transition): Member| {
        let member = (!member.is_empty()).then_some(member);
        found.push(Change {
            noun,
            transition,
            owner: old.0.clone(),
            owner_after: new_name.clone(),
            member,
            id: (id(old.1).0, number),
        });
    };
    let whole = |transition| (noun, String::new(), None, transition);
    for (name, old) in before {
        let Some((new_name, new)) = remaining.remove(&id(old).0) else {
            push((name, old), name, whole(Transition::Dropped));
            continue;
        };
        if new_name != name {
            push((name, old), new_name, whole(Transition::Renamed(new_name.clone())));
        }
        if !Arc::ptr_eq(old, new) && old != new {
            members(old, new)
                .into_iter()
                .chain([whole(Transition::Altered)])
                .for_each(|member| push((name, old), new_name, member));
        }
    }
    for (name, new) in after.iter().filter(|(_, new)| remaining.contains_key(&id(new).0)) {
        let parts = members(&T::default(), new)
            .into_iter()
            .filter(|member| member.0 != Noun::Column && member.0 != Noun::Label);
        [whole(Transition::Added)].into_iter().chain(parts).for_each(|member| push((name, new), name, member));
    }
}

fn relation_members(old: &Relation, new: &Relation) -> Vec<Member> {
    let mut members = Vec::new();
    for column in &old.columns {
        let transition = match new.columns.iter().find(|other| other.id.0 == column.id.0) {
            None => Transition::Dropped,
            Some(other) if other.name != column.name => Transition::Renamed(other.name.clone()),
            Some(other) if other != column => Transition::Altered,
            Some(_) => continue,
        };
        members.push((Noun::Column, column.name.clone(), Some(column.id.0), transition));
    }
    let added = new.columns.iter().filter(|column| old.columns.iter().all(|other| other.id.0 != column.id.0));
    members.extend(added.map(|column| (Noun::Column, column.name.clone(), Some(column.id.0), Transition::Added)));
    members.extend(by_name(Noun::Constraint, &old.constraints, &new.constraints));
    members.extend(by_name(Noun::Index, &old.indexes, &new.indexes));
    members.extend(by_name(Noun::Trigger, &old.triggers, &new.triggers));
    members.extend(by_name(Noun::Policy, &old.policies, &new.policies));
    members
}

fn type_members(old: &Type, new: &Type) -> Vec<Member> {
    let mut members = by_name(Noun::Constraint, &old.constraints, &new.constraints);
    // One statement adds or renames one label, and none can be dropped in place.
    if let (Some(old), Some(new)) = (&old.labels, &new.labels) {
        let mut fresh = new.iter().filter(|label| !old.contains(label));
        for gone in old.iter().filter(|label| !new.contains(label)) {
            members.push((
                Noun::Label,
                gone.clone(),
                None,
                fresh.next().map_or(Transition::Dropped, |label| Transition::Renamed(label.clone())),
            ));
        }
        members.extend(fresh.map(|label| (Noun::Label, label.clone(), None, Transition::Added)));
    }
    members
}

fn by_name<T: PartialEq>(noun: Noun, old: &BTreeMap<String, T>, new: &BTreeMap<String, T>) -> Vec<Member> {
    let of_old = old.iter().filter_map(|(name, value)| match new.get(name) {
        None => Some((name, Transition::Dropped)),
        Some(other) => (other != value).then_some((name, Transition::Altered)),
    });
    let added = new.keys().filter(|name| !old.contains_key(*name)).map(|name| (name, Transition::Added));
    of_old.chain(added).map(|(name, transition)| (noun, name.clone(), None, transition)).collect()
}
