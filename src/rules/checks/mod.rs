//! The list of rules. Each is one file here, with its tests, and has a page of the same name in `docs/rules`.

pub mod blocks_writes;
pub mod breaks_clients;
mod breaks_query;
mod changes_values;
mod date_boundary;
pub mod depends_on_data;
mod down_does_not_restore;
mod drops_data;
pub mod duplicate_index;
mod edited_history;
mod fails_afterwards;
mod grain_mismatch;
mod index_covered;
mod integer_division;
mod low_cost;
pub mod may_deadlock;
mod missing_filter;
pub mod narrow_key;
mod no_lock_risk;
pub mod no_lock_timeout;
mod no_usable_index;
mod null_trap;
mod out_of_order;
pub mod races_writes;
mod removes_access;
pub mod removes_guarantee;
pub mod silent_skip;
mod slows_query;
mod statement_fails;
mod suspect_filter;
mod tool_refuses;
mod touches_server;
mod unbounded_scan;
pub mod unbounded_write;
pub mod unindexed_foreign_key;
mod unread_query;
mod unsafe_retry;
pub mod weakens_access;
pub mod write_statement;
mod wrong_join;

/// In the order in which their findings are numbered.
pub const ALL: &[super::Rule] = &[
    statement_fails::RULE,
    tool_refuses::RULE,
    touches_server::RULE,
    blocks_writes::RULE,
    drops_data::RULE,
    breaks_clients::RULE,
    breaks_query::RULE,
    fails_afterwards::RULE,
    unbounded_write::RULE,
    no_lock_timeout::RULE,
    may_deadlock::RULE,
    races_writes::RULE,
    unsafe_retry::RULE,
    slows_query::RULE,
    depends_on_data::RULE,
    changes_values::RULE,
    narrow_key::RULE,
    removes_guarantee::RULE,
    weakens_access::RULE,
    removes_access::RULE,
    unindexed_foreign_key::RULE,
    duplicate_index::RULE,
    silent_skip::RULE,
    write_statement::RULE,
    grain_mismatch::RULE,
    date_boundary::RULE,
    missing_filter::RULE,
    null_trap::RULE,
    wrong_join::RULE,
    suspect_filter::RULE,
    integer_division::RULE,
    no_usable_index::RULE,
    unbounded_scan::RULE,
    unread_query::RULE,
    index_covered::RULE,
    low_cost::RULE,
    no_lock_risk::RULE,
    edited_history::RULE,
    out_of_order::RULE,
    down_does_not_restore::RULE,
];
