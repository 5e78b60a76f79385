//! What a step has one task for.

use hearth_common::model::item::Field;
use hearth_common::text::OsText;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Items {
    Numbers(Vec<NumberRange>),
    List(Vec<OsText>),
    /// Of a sheet. Each row has a value for every column, and the first is its item.
    Rows {
        columns: Vec<String>,
        rows: Vec<Vec<OsText>>,
    },
    /// Every combination, with the last axis changing fastest. An item reads `lr=0.1,seed=1`.
    Grid(Vec<Axis>),
}

/// `first`, `first + stride`, and so on: `count` numbers, padded with zeros to `width` digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NumberRange {
    pub first: u64,
    pub stride: u64,
    pub count: u32,
    pub width: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub name: String,
    pub values: Items,
}

impl Items {
    pub fn count(&self) -> u32 {
        match self {
            Self::Numbers(ranges) => ranges.iter().map(|range| range.count).sum(),
            Self::List(items) => items.len() as u32,
            Self::Rows { rows, .. } => rows.len() as u32,
            Self::Grid(axes) => axes.iter().fold(1, |product, axis| product.saturating_mul(axis.values.count())),
        }
    }

    pub fn get(&self, mut index: u32) -> Option<OsText> {
        match self {
            Self::List(items) => items.get(index as usize).cloned(),
            Self::Numbers(ranges) => ranges.iter().find_map(|&NumberRange { first, stride, count, width }| {
                if index < count {
                    return Some(format!("{:0width$}", first + stride * u64::from(index)).into());
                }
                index -= count;
                None
            }),
            Self::Rows { rows, .. } => rows.get(index as usize)?.first().cloned(),
            Self::Grid(_) => (index < self.count()).then(|| {
                let pair = |(name, value): Field| [name.as_bytes(), value.as_bytes()].join(&b'=');
                Vec::from_iter(self.fields(index).into_iter().map(pair)).join(&b',').into()
            }),
        }
    }

    /// Of its columns or axes.
    pub(crate) fn names(&self) -> Vec<&str> {
        match self {
            Self::Numbers(_) | Self::List(_) => Vec::new(),
            Self::Rows { columns, .. } => columns.iter().map(String::as_str).collect(),
            Self::Grid(axes) => axes.iter().map(|axis| axis.name.as_str()).collect(),
        }
    }

    pub(crate) fn fields(&self, mut index: u32) -> Vec<Field> {
        match self {
            Self::Numbers(_) | Self::List(_) => Vec::new(),
            Self::Rows { columns, rows } => {
                columns.iter().cloned().zip(rows.get(index as usize).into_iter().flatten().cloned()).collect()
            }
            Self::Grid(axes) => {
                let mut fields = Vec::from_iter(axes.iter().rev().filter_map(|Axis { name, values }| {
                    let value = values.get(index.checked_rem(values.count())?)?;
                    index /= values.count();
                    Some((name.clone(), value))
                }));
                fields.reverse();
                fields
            }
        }
    }

    /// The values that were written out, any of which may name a file.
    pub(crate) fn texts(&self) -> Box<dyn Iterator<Item = &OsText> + '_> {
        match self {
            Self::Numbers(_) => Box::new(std::iter::empty()),
            Self::List(items) => Box::new(items.iter()),
            Self::Rows { rows, .. } => Box::new(rows.iter().flatten()),
            Self::Grid(axes) => Box::new(axes.iter().flat_map(|axis| axis.values.texts())),
        }
    }
}
