//! Who has used the cluster, over a chosen time.

use std::collections::BTreeSet;

use actix_web::HttpResponse;
use actix_web::web::Query;
use askama::Template;
use hearth_common::model::usage::{Day, Grouping, KEPT_DAYS, UsageFilter, When};
use hearth_common::protocol::call;
use hearth_common::time::Timestamp;
use hearth_common::view::usage::{UsageReport, UsageView};
use serde::Deserialize;
use strum::VariantArray;

use super::link::Link;
use super::meter::Meter;
use super::render::render;
use super::usage_chart::{OTHERS_COLOUR, UsageChart};
use super::words::{self, TimeUnit};
use crate::web::context::Caller;
use crate::web::error::{HttpError, HttpResult};

/// Each ends today.
const PERIODS: [(&str, u32); 5] = [("today", 1), ("7 days", 7), ("30 days", 30), ("90 days", 90), ("a year", 365)];
const DEFAULT_DAYS: u32 = 30;
const SHOWN_ROWS: usize = 100;
const GIBIBYTE: f64 = (1u64 << 30) as f64;

#[derive(Deserialize)]
pub(super) struct PageQuery {
    #[serde(default)]
    by: Grouping,
    since: Option<When>,
    until: Option<When>,
}

#[derive(Template)]
#[template(path = "usage.html")]
struct UsagePage<'a> {
    filter: UsageFilter,
    oldest: Day,
    today: Day,
    unit: TimeUnit,
    chart: UsageChart<'a>,
    rows: &'a [UsageView],
    rows_left_out: u64,
    /// The named resources that any row has.
    resources: BTreeSet<&'a String>,
}

pub(super) async fn page(caller: Caller, query: Query<PageQuery>) -> HttpResult<HttpResponse> {
    let now = Timestamp::wall();
    let today = Day::of(now);
    let until = query.until.map_or(today, |when| when.day(now).min(today));
    let since = query.since.map_or(until.minus(DEFAULT_DAYS - 1), |when| when.day(now));
    let oldest = today.minus(KEPT_DAYS);
    if since > today || until < oldest {
        return Err(HttpError::invalid(format!("usage is kept from {oldest} to {today}: choose days between those")));
    }
    let since = since.max(oldest);
    let filter =
        UsageFilter::new(query.by, Some(When::On(since)), Some(When::On(until)), now).map_err(HttpError::invalid)?;
    let (UsageReport { rows, omitted }, series) =
        tokio::try_join!(caller.call(call::usage(filter)), caller.call(call::daily_usage(filter)))?;

    let (rows, left_out) = rows.split_at(rows.len().min(SHOWN_ROWS));
    let unit = TimeUnit::for_at_most(rows.first().map_or(0.0, |largest| largest.core_seconds));
    Ok(render(&UsagePage {
        filter,
        oldest,
        today,
        unit,
        chart: UsageChart::new(&series, since, until, unit),
        rows,
        rows_left_out: omitted + left_out.len() as u64,
        resources: rows.iter().flat_map(|row| row.resource_seconds.keys()).collect(),
    }))
}

impl UsagePage<'_> {
    /// For the grouping and for the period: each choice's label, its link, and whether it is the current one.
    fn choices(&self) -> [Vec<(String, Link, bool)>; 2] {
        let choice = |label: String, filter: UsageFilter| {
            let link = Link::to("/usage").with("by", Some(filter.by)).with("since", Some(filter.since));
            (label, link.with("until", (filter.until != self.today).then_some(filter.until)), filter == self.filter)
        };
        let grouping = |by: &Grouping| choice(format!("by {by}"), UsageFilter { by: *by, ..self.filter });
        let period = |(label, days): (&str, u32)| {
            choice(
                label.to_owned(),
                UsageFilter { since: self.today.minus(days - 1), until: self.today, ..self.filter },
            )
        };
        [Grouping::VARIANTS.iter().map(grouping).collect(), PERIODS.map(period).into()]
    }

    fn colour(&self, row: &UsageView) -> &'static str {
        let own = self.chart.legend.iter().find(|(name, _)| *name == Some(&row.name));
        own.map_or(OTHERS_COLOUR, |(_, colour)| colour)
    }

    /// Against the largest row.
    fn meter(&self, row: &UsageView) -> Meter {
        let millis = |row: &UsageView| (row.core_seconds * 1e3) as u64;
        Meter::new(self.rows.first().map_or(0, millis)).with(millis(row), self.colour(row), row.name.clone())
    }

    fn applications_of(&self, row: &UsageView) -> Link {
        let key = match self.filter.by {
            Grouping::User => "user",
            Grouping::Queue => "queue",
            Grouping::Application => "name",
        };
        Link::to("/applications").with(key, Some(&row.name))
    }

    /// Each with the name of its column.
    fn figures(&self, row: &UsageView) -> Vec<(String, String)> {
        let own = [("Core", row.core_seconds), ("CPU", row.cpu_seconds), ("GiB", row.memory_byte_seconds / GIBIBYTE)];
        let named =
            self.resources.iter().map(|name| (name.as_str(), row.resource_seconds.get(*name).copied().unwrap_or(0.0)));
        let figure = |(measure, seconds)| (format!("{measure}-{}", self.unit), self.unit.figure(&seconds));
        own.into_iter().chain(named).map(figure).collect()
    }
}
