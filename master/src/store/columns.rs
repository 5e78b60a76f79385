//! How values become columns, and come back.

use hearth_common::time::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Error, Row, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign) -> rusqlite::Result<()> {
        serde_json::to_string(&self.0).map_err(|error| Error::ToSqlConversionFailure(error.into()))?.to_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

pub(crate) fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    row.get(column).map(|Json(value)| value)
}

/// Text that stands for a `T`, such as an id or the name of a state.
pub(super) fn parsed<T: std::str::FromStr>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    let text = row.get_ref(column)?.as_str()?;
    text.parse().map_err(|_| FromSqlError::Other(format!("{text:?} has no meaning in its column").into()).into())
}

/// SQLite's integers are signed, so the largest values wrap. [`unsigned`] undoes that.
pub(crate) fn signed(value: u64) -> i64 {
    value.cast_signed()
}

pub(super) fn unsigned(row: &Row<'_>, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

pub(super) fn micros(time: Timestamp) -> i64 {
    signed(time.as_micros())
}

pub(super) fn time(row: &Row<'_>, column: usize) -> rusqlite::Result<Timestamp> {
    unsigned(row, column).map(Timestamp::from_micros)
}

/// A time that was stored as its distance from `origin`, which is in microseconds.
pub(super) fn time_from(origin: i64, row: &Row<'_>, column: usize) -> rusqlite::Result<Timestamp> {
    row.get(column).map(|distance| Timestamp::from_micros(origin.wrapping_add(distance).cast_unsigned()))
}

/// The variant that was stored as its position in `all`.
pub(super) fn variant<T: Copy>(all: &[T], row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    let position: u8 = row.get(column)?;
    all.get(usize::from(position)).copied().ok_or(Error::IntegralValueOutOfRange(column, position.into()))
}

/// The size of a `padding` column: one page. `schema.sql` says why.
pub(super) fn padding(holds_variables: bool) -> u32 {
    if holds_variables { 4_096 } else { 0 }
}
