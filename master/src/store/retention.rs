//! Keeping the store bounded. It picks finished applications, the decider deletes them, and then their rows are
//! collected in steps small enough that no commit waits long behind one.

use hearth_common::ids::AppId;
use hearth_common::time::Timestamp;
use hearth_common::units::{Size, Span};
use rusqlite::Result;

use super::columns::{micros, parsed, unsigned};
use super::database::Database;
use crate::cluster::timeout;

const MAX_EXPIRED_AT_ONCE: u32 = 100;
const ATTEMPTS_PER_STEP: u32 = 5_000;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "History")]
pub struct Retention {
    /// How long a finished application and its history are kept
    #[arg(long, value_name = "DURATION", default_value = "14d")]
    pub retention_age: Span,

    /// Above this size, the store loses its oldest finished applications sooner
    #[arg(long, value_name = "SIZE", default_value = "1g")]
    pub retention_size: Size,

    /// How often retention is applied. No application goes for the sake of size within this time of its end
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = timeout)]
    pub retention_interval: Span,
}

impl Database {
    /// Call it when no garbage is left, since that counts towards the size.
    pub(super) fn expired(&self, retention: &Retention, now: Timestamp) -> Result<Vec<AppId>> {
        let too_old = self.oldest(now - retention.retention_age.0, MAX_EXPIRED_AT_ONCE)?;
        if too_old.is_empty() && self.bytes()? > retention.retention_size.0 {
            return self.oldest(now - retention.retention_interval.0, 1);
        }
        Ok(too_old)
    }

    fn oldest(&self, finished_before: Timestamp, limit: u32) -> Result<Vec<AppId>> {
        self.all(
            "SELECT id FROM applications
             WHERE finished < ?1 AND NOT EXISTS (SELECT 1 FROM executors WHERE app = number AND ended IS NULL)
             ORDER BY finished LIMIT ?2",
            (micros(finished_before), limit),
            |row| parsed(row, 0),
        )
    }

    pub(super) fn bytes(&self) -> Result<u64> {
        let sql =
            "SELECT (page_count - freelist_count) * page_size + (SELECT ifnull(sum(file_bytes), 0) FROM attachments)
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        self.0.query_row(sql, [], |row| unsigned(row, 0))
    }

    /// One step. Returns `None` if there is no garbage, else the attachment files that nothing refers to any more.
    pub(super) fn collect_garbage(&self) -> Result<Option<Vec<String>>> {
        let Some(app) = self.first("SELECT app FROM garbage", [], |row| row.get::<_, i64>(0))? else { return Ok(None) };
        let transaction = self.0.unchecked_transaction()?;
        let sql = "SELECT stage, task FROM attempts WHERE app = ?1 ORDER BY stage, task LIMIT 1 OFFSET ?2";
        let mut files = Vec::new();
        match self.first(sql, (app, ATTEMPTS_PER_STEP), |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?)))? {
            Some((stage, task)) => {
                self.execute("DELETE FROM attempts WHERE app = ?1 AND (stage, task) <= (?2, ?3)", (app, stage, task))?;
            }
            None => {
                files =
                    self.all("SELECT file FROM attachments WHERE app = ?1 AND file NOT NULL", [app], |row| row.get(0))?;
                let tables = [
                    "attempts",
                    "placements",
                    "stages",
                    "allocations",
                    "notices",
                    "executors",
                    "attachments",
                    "garbage",
                ];
                for table in tables {
                    self.0.execute(&format!("DELETE FROM {table} WHERE app = ?1"), [app])?;
                }
            }
        }
        // It frees one page for each row that is asked of it.
        self.all("PRAGMA incremental_vacuum", [], |_| Ok(()))?;
        transaction.commit()?;
        Ok(Some(files))
    }
}
