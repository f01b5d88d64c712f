//! A test of a row, as its user writes it.

use std::ops::Not;

use serde::Serialize;

use super::bound::Bound;
use crate::limits::MAX_CONDITION_DEPTH;

/// A test of a row's columns, for [`Scan::filter`](crate::Scan::filter) and [`Scan::matching`](crate::Scan::matching).
///
/// As in SQL, a null passes no comparison, and neither does it pass the comparison's negation. Only
/// [`is_null`](Self::is_null) finds it. A value is anything that its column takes, and values are
/// ordered as in an index. A JSON column can only be tested for null.
///
/// A condition is checked against the table when its scan begins.
///
/// ```
/// # use fewsync::{Condition, Timestamp};
/// let overdue = Condition::lt("due", Timestamp::now()).and(!Condition::is_in("status", ["paid", "void"]));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Condition {
    pub(super) node: Node,
    pub(super) is_negated: bool,
    depth: usize,
}

#[derive(Clone, Debug)]
pub(super) enum Node {
    Test(String, Test),
    Join(Join, Vec<Condition>),
    /// Stands for a condition whose nesting could overflow the stack.
    TooDeep,
}

#[derive(Clone, Debug)]
pub(super) enum Test {
    IsIn(Vec<Bound>),
    Below(Bound),
    Above(Bound),
    StartsWith(Bound),
    IsNull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Join {
    All,
    Any,
}

impl Condition {
    fn test(column: impl Into<String>, test: Test) -> Self {
        Self { node: Node::Test(column.into(), test), is_negated: false, depth: 0 }
    }

    /// `column = value`
    pub fn eq(column: impl Into<String>, value: impl Serialize) -> Self {
        Self::is_in(column, [value])
    }

    /// `column <> value`
    pub fn ne(column: impl Into<String>, value: impl Serialize) -> Self {
        !Self::eq(column, value)
    }

    /// `column < value`
    pub fn lt(column: impl Into<String>, value: impl Serialize) -> Self {
        Self::test(column, Test::Below(Bound::new(&value)))
    }

    /// `column <= value`
    pub fn le(column: impl Into<String>, value: impl Serialize) -> Self {
        !Self::gt(column, value)
    }

    /// `column > value`
    pub fn gt(column: impl Into<String>, value: impl Serialize) -> Self {
        Self::test(column, Test::Above(Bound::new(&value)))
    }

    /// `column >= value`
    pub fn ge(column: impl Into<String>, value: impl Serialize) -> Self {
        !Self::lt(column, value)
    }

    /// `column IN (values)`
    pub fn is_in(column: impl Into<String>, values: impl IntoIterator<Item: Serialize>) -> Self {
        Self::test(column, Test::IsIn(values.into_iter().map(|it| Bound::new(&it)).collect()))
    }

    /// A column of text or bytes begins with `prefix`. Case matters, and no character is a wildcard.
    pub fn starts_with(column: impl Into<String>, prefix: impl Serialize) -> Self {
        Self::test(column, Test::StartsWith(Bound::new(&prefix)))
    }

    /// `column IS NULL`
    pub fn is_null(column: impl Into<String>) -> Self {
        Self::test(column, Test::IsNull)
    }

    /// `column IS NOT NULL`
    pub fn is_not_null(column: impl Into<String>) -> Self {
        !Self::is_null(column)
    }

    /// A row must pass both.
    pub fn and(self, other: Self) -> Self {
        self.join(Join::All, other)
    }

    /// A row must pass either.
    pub fn or(self, other: Self) -> Self {
        self.join(Join::Any, other)
    }

    /// A chain of one kind stays flat, however long it is.
    fn join(self, join: Join, other: Self) -> Self {
        let ((mut parts, depth), (mut more, other_depth)) = (self.parts(join), other.parts(join));
        // The order does not matter, and moving the shorter list keeps a long chain linear.
        if parts.len() < more.len() {
            std::mem::swap(&mut parts, &mut more);
        }
        parts.extend(more);
        let depth = depth.max(other_depth);
        let node =
            if depth > MAX_CONDITION_DEPTH { Node::TooDeep } else { Node::Join(join, parts) };
        Self { node, is_negated: false, depth }
    }

    /// What it adds to a join, and the depth that it gives that.
    fn parts(self, join: Join) -> (Vec<Self>, usize) {
        match self {
            Self { node: Node::Join(own, parts), is_negated: false, depth } if own == join => {
                (parts, depth)
            }
            Self { depth, .. } => (vec![self], depth + 1),
        }
    }
}

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }
}
