//! Usage by day and application. It outlives the applications.
//!
//! What an executor held is added once, as its record first shows its end, and until then each read works it out. CPU
//! time is added as far as a record exceeds the stored one. So a record that is written twice counts once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hearth_common::model::usage::{Day, Grouping, KEPT_DAYS, UsageFilter};
use hearth_common::model::user::Name;
use hearth_common::protocol::MAX_PAGE;
use hearth_common::time::Timestamp;
use hearth_common::view::usage::{UsageReport, UsageSeries, UsageView};
use rusqlite::{Result, Row, params};
use serde::Serialize;

use super::columns::{Json, json, parsed, unsigned};
use super::database::Database;
use crate::records::{DailyUsage, ExecutorRecord};

/// As many as a chart can tell apart by colour.
const NAMED_SERIES: usize = 7;
/// Over eight half-lives of the fair order's default.
const RECENT_DAYS: u32 = 60;

#[derive(Default, Serialize)]
struct Charge {
    core_seconds: f64,
    cpu_seconds: f64,
    memory_byte_seconds: f64,
    resource_seconds: BTreeMap<String, f64>,
}

impl Charge {
    fn for_holding(executor: &ExecutorRecord, seconds: f64) -> Self {
        let named = executor.resources.named.iter();
        Self {
            core_seconds: f64::from(executor.resources.cores) * seconds,
            cpu_seconds: 0.0,
            memory_byte_seconds: executor.resources.memory as f64 * seconds,
            resource_seconds: named.map(|(name, amount)| (name.clone(), amount.to_f64() * seconds)).collect(),
        }
    }
}

struct LiveExecutor {
    app: i64,
    user: Name,
    application: String,
    record: ExecutorRecord,
}

impl LiveExecutor {
    fn name(&self, by: Grouping) -> &str {
        match by {
            Grouping::User => self.user.as_str(),
            Grouping::Queue => &self.record.metering.queue,
            Grouping::Application => &self.application,
        }
    }

    fn days_within(&self, filter: UsageFilter, now: Timestamp) -> impl Iterator<Item = (Day, f64)> {
        split_by_day(self.record.started, now).filter(move |(day, _)| (filter.since..=filter.until).contains(day))
    }
}

/// The seconds of each day from one time to another, as far back as usage is kept.
fn split_by_day(from: Timestamp, until: Timestamp) -> impl Iterator<Item = (Day, f64)> {
    let last = Day::of(until.max(from));
    let days = (Day::of(from).max(last.minus(KEPT_DAYS)).0..=last.0).map(Day);
    days.map(move |day| (day, until.min(day.end()).since(from.max(day.start())).as_secs_f64()))
}

impl Database {
    /// Call it before `executor` replaces its stored record.
    pub(super) fn charge_news(&self, app: i64, executor: &ExecutorRecord) -> Result<()> {
        if executor.end.is_none() && executor.metering.cpu.is_zero() {
            return Ok(());
        }
        let sql = "SELECT record FROM executors WHERE app = ?1 AND id = ?2";
        self.charge(app, self.first(sql, (app, executor.id.0), |row| json(row, 0))?, executor)
    }

    /// Adds what `executor` shows beyond `charged`, which is an earlier record of it.
    pub(super) fn charge(&self, app: i64, charged: Option<ExecutorRecord>, executor: &ExecutorRecord) -> Result<()> {
        if charged.as_ref().is_some_and(|charged| charged.end.is_some()) {
            return Ok(());
        }
        let mut charges: BTreeMap<Day, Charge> = BTreeMap::new();
        if let Some((heard, _)) = executor.end {
            let days = split_by_day(executor.started, executor.charged_until(heard));
            charges.extend(days.map(|(day, seconds)| (day, Charge::for_holding(executor, seconds))));
        }
        let (since, charged_cpu) = match charged {
            Some(charged) => (charged.last_metered(), charged.metering.cpu),
            None => (executor.started, Default::default()),
        };
        // Nothing says when between two reports the CPU was used, so each day gets its share.
        let cpu_seconds = executor.metering.cpu.saturating_sub(charged_cpu).as_secs_f64();
        let days = Vec::from_iter(split_by_day(since, executor.last_metered()));
        let all_seconds: f64 = days.iter().map(|(_, seconds)| seconds).sum();
        for (day, seconds) in days {
            let share = if all_seconds > 0.0 { seconds / all_seconds } else { 1.0 };
            charges.entry(day).or_default().cpu_seconds = cpu_seconds * share;
        }
        charges.into_iter().try_for_each(|(day, charge)| self.add_charge(day, app, &executor.metering.queue, charge))
    }

    fn add_charge(&self, day: Day, app: i64, queue: &str, mut charge: Charge) -> Result<()> {
        if !charge.resource_seconds.is_empty() {
            let sql =
                "SELECT key, value FROM usage, json_each(resource_seconds) WHERE (day, app, queue) = (?1, ?2, ?3)";
            for (name, seconds) in self.all(sql, (day.0, app, queue), |row| Ok((row.get(0)?, row.get::<_, f64>(1)?)))? {
                *charge.resource_seconds.entry(name).or_default() += seconds;
            }
        }
        let Charge { core_seconds, cpu_seconds, memory_byte_seconds, resource_seconds } = charge;
        let resource_seconds = (!resource_seconds.is_empty()).then_some(Json(resource_seconds));
        self.execute(
            "INSERT INTO usage SELECT ?1, number, ?3, user, name, ?4, ?5, ?6, ?7 FROM applications WHERE number = ?2
             ON CONFLICT DO UPDATE SET core_seconds = core_seconds + ?4, cpu_seconds = cpu_seconds + ?5,
                 memory_byte_seconds = memory_byte_seconds + ?6, resource_seconds = ifnull(?7, resource_seconds)",
            params![day.0, app, queue, core_seconds, cpu_seconds, memory_byte_seconds, resource_seconds],
        )
    }

    pub(super) fn usage(&self, filter: UsageFilter, now: Timestamp) -> Result<UsageReport> {
        let column = filter.by;
        let period = format!(
            "WITH period (app, name, core_seconds, cpu_seconds, memory_byte_seconds, resource_seconds) AS (
                 SELECT app, {column}, core_seconds, cpu_seconds, memory_byte_seconds, resource_seconds
                 FROM usage WHERE day BETWEEN ?1 AND ?2
                 UNION ALL
                 SELECT value ->> 0, value ->> 1, value ->> '$[2].core_seconds', 0,
                        value ->> '$[2].memory_byte_seconds', value -> '$[2].resource_seconds'
                 FROM json_each(?3)
             )"
        );
        let (since, until, live) = (filter.since.0, filter.until.0, Json(self.live_charges(filter, now)?));
        let sql = format!(
            "{period} SELECT name, count(DISTINCT app), total(core_seconds), total(cpu_seconds),
                             total(memory_byte_seconds), count(*) OVER ()
             FROM period GROUP BY name ORDER BY 3 DESC, name LIMIT ?4"
        );
        let mut all_rows = 0;
        let mut rows = self.all(&sql, (since, until, &live, MAX_PAGE), |row| {
            all_rows = unsigned(row, 5)?;
            usage_view(row)
        })?;
        let omitted = all_rows - rows.len() as u64;

        let sql = format!(
            "{period} SELECT name, key, total(value) FROM period, json_each(resource_seconds)
             WHERE resource_seconds IS NOT NULL GROUP BY name, key"
        );
        let mut by_name = BTreeMap::from_iter(rows.iter_mut().map(|row| (row.name.clone(), row)));
        self.all(&sql, (since, until, &live), |row| {
            if let Some(view) = by_name.get_mut(row.get_ref(0)?.as_str()?) {
                view.resource_seconds.insert(row.get(1)?, rounded(row.get(2)?));
            }
            Ok(())
        })?;
        Ok(UsageReport { rows, omitted })
    }

    /// What each live executor has held within the period, with its application and the name of its row.
    fn live_charges(&self, filter: UsageFilter, now: Timestamp) -> Result<Vec<(i64, String, Charge)>> {
        let mut charges = Vec::new();
        for executor in self.live_executors()? {
            let days = executor.days_within(filter, now);
            let Some(seconds) = days.map(|(_, seconds)| seconds).reduce(|sum, seconds| sum + seconds) else { continue };
            charges.push((
                executor.app,
                executor.name(filter.by).to_owned(),
                Charge::for_holding(&executor.record, seconds),
            ));
        }
        Ok(charges)
    }

    pub(super) fn daily_usage(&self, filter: UsageFilter, now: Timestamp) -> Result<Vec<UsageSeries>> {
        let column = filter.by;
        let sql =
            format!("SELECT {column}, day, total(core_seconds) FROM usage WHERE day BETWEEN ?1 AND ?2 GROUP BY 1, 2");
        let mut by_name: BTreeMap<String, BTreeMap<Day, f64>> = BTreeMap::new();
        for (name, day, seconds) in self.all(&sql, (filter.since.0, filter.until.0), |row| row.try_into())? {
            by_name.entry(name).or_default().insert(Day(day), seconds);
        }
        for executor in self.live_executors()? {
            for (day, seconds) in executor.days_within(filter, now) {
                let days = by_name.entry(executor.name(filter.by).to_owned()).or_default();
                *days.entry(day).or_default() += f64::from(executor.record.resources.cores) * seconds;
            }
        }

        let mut series = Vec::from_iter(by_name.into_iter().map(|(name, days)| UsageSeries { name: Some(name), days }));
        series.sort_by_cached_key(|series| Reverse((series.days.values().sum::<f64>() * 1e3).round() as u64));
        let mut others = UsageSeries::default();
        for (day, seconds) in series.drain(series.len().min(NAMED_SERIES)..).flat_map(|small| small.days) {
            *others.days.entry(day).or_default() += seconds;
        }
        if !others.days.is_empty() {
            series.push(others);
        }
        Ok(series)
    }

    /// Of the latest days on which anything ran.
    pub(super) fn recent_usage(&self) -> Result<Vec<DailyUsage>> {
        let stored = self.all(
            "SELECT day, user, total(core_seconds) FROM usage WHERE day >= (SELECT max(day) FROM usage) - ?1
             GROUP BY day, user",
            [RECENT_DAYS],
            |row| Ok(((Day(row.get(0)?), parsed(row, 1)?), row.get(2)?)),
        )?;
        let mut totals: BTreeMap<(Day, Name), f64> = stored.into_iter().collect();
        for LiveExecutor { user, record, .. } in self.live_executors()? {
            for (day, seconds) in split_by_day(record.started, record.last_metered()) {
                *totals.entry((day, user.clone())).or_default() += f64::from(record.resources.cores) * seconds;
            }
        }
        let usage = totals.into_iter().map(|((day, user), core_seconds)| DailyUsage { user, day, core_seconds });
        Ok(usage.filter(|usage| usage.core_seconds > 0.0).collect())
    }

    fn live_executors(&self) -> Result<Vec<LiveExecutor>> {
        let sql = "SELECT app, user, name, record FROM executors INDEXED BY live_executors
                   JOIN applications ON number = app WHERE ended IS NULL";
        self.all(sql, [], |row| {
            Ok(LiveExecutor {
                app: row.get(0)?,
                user: parsed(row, 1)?,
                application: row.get(2)?,
                record: json(row, 3)?,
            })
        })
    }

    /// Deletes the oldest day if it has expired, and returns whether it had.
    pub(super) fn expire_usage(&self, now: Timestamp) -> Result<bool> {
        let sql = "SELECT day FROM usage WHERE day < ?1 ORDER BY day LIMIT 1";
        let Some(day) = self.first(sql, [Day::of(now).minus(KEPT_DAYS).0], |row| row.get::<_, u32>(0))? else {
            return Ok(false);
        };
        self.execute("DELETE FROM usage WHERE day = ?1", [day])?;
        Ok(true)
    }
}

/// To the millisecond. The further digits of a sum of floats are noise.
fn rounded(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}

fn usage_view(row: &Row<'_>) -> Result<UsageView> {
    Ok(UsageView {
        name: row.get(0)?,
        applications: unsigned(row, 1)?,
        core_seconds: rounded(row.get(2)?),
        cpu_seconds: rounded(row.get(3)?),
        memory_byte_seconds: row.get::<_, f64>(4)?.round(),
        resource_seconds: BTreeMap::new(),
    })
}
