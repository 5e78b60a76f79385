//! What passes between the decider and the store. It keeps three kinds of data:
//!
//! - control [`Facts`], which decisions rest on. They are stored before anything is acknowledged.
//! - [`History`], which is only shown. It is what gives way on a full disk.
//! - blobs, which are the [`Content`] of attachments. Facts name them by their hash.

mod blob;
mod facts;
mod history;
mod query;
mod queues;
mod receipt;
mod usage;

use hearth_common::model::history::Event;
use hearth_common::model::ids::{AppId, Epoch};
use serde::{Deserialize, Serialize};

pub use self::blob::{BlobFile, BlobHash, Content, Upload};
pub use self::facts::*;
pub use self::history::{ApplicationHistory, History};
pub use self::query::{Found, Query, Snapshot, StoredApplication};
pub use self::queues::QueuesRecord;
pub use self::receipt::{KeptAnswer, Receipt};
pub use self::usage::{DailyUsage, Metering};

/// How many finished applications the master keeps in memory, and how many ended executors of each.
pub(crate) const RECENT_APPLICATIONS: usize = 128;
pub(crate) const RECENT_EXECUTORS: usize = 100;

/// One step in the ordered series of writes. Several masters keep it in their log as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub facts: Facts,
    pub history: History,
    pub blobs: Vec<Content>,
    /// Whether the facts may be stored alone, in the reserve, if the database has no room. Never for a batch that
    /// admits an application: the reserve is for those that already run.
    #[serde(skip)]
    pub may_use_reserve: bool,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.facts.is_empty() && self.history.is_empty() && self.blobs.is_empty()
    }

    /// Sorts a driver's events into facts and history.
    pub fn add_events(&mut self, app: &AppId, epoch: Epoch, events: Vec<Event>) {
        self.facts.application(app).tasks.extend(events.iter().filter_map(|event| TaskFact::of(event, epoch)));
        let history = self.history.application(app);
        for event in events {
            history.add(event, epoch);
        }
    }

    pub fn append(&mut self, mut later: Self) {
        self.facts.append(later.facts);
        self.history.append(later.history);
        self.blobs.append(&mut later.blobs);
    }
}

/// What became of a batch. A `cause` says why the database could not take it.
#[derive(Clone, Debug, PartialEq)]
pub enum Written {
    /// All of it is stored. Its history and its facts about tasks may have been taken out.
    Whole(Box<Batch>),
    /// Its facts are stored, in the reserve. Its history and blobs are not.
    FactsOnly {
        batch: Box<Batch>,
        cause: String,
    },
    Nothing {
        batch: Box<Batch>,
        cause: String,
    },
}
