//! `hearth usage`

use std::collections::BTreeSet;

use hearth_common::model::usage::{Grouping, UsageFilter, When};
use hearth_common::protocol::{RefusalKind, call};
use hearth_common::text::{count, printable};
use hearth_common::time::Timestamp;
use hearth_common::view::usage::{UsageReport, UsageView};

use super::context::{Context, MasterFlag};
use super::exit::Exit;
use super::output::{self, table};
use crate::run::RunError;

const SECONDS_PER_HOUR: f64 = 3_600.0;
const GIBIBYTE: f64 = (1u64 << 30) as f64;

#[derive(clap::Args)]
pub struct Usage {
    /// What each row stands for: user, queue or application
    #[arg(long, value_name = "WHAT", default_value_t)]
    by: Grouping,
    /// The first day (UTC): a date such as 2027-01-31, or a time ago such as 30d [default: the first that is kept]
    #[arg(long, value_name = "WHEN")]
    since: Option<When>,
    /// The last day, which is included [default: today]
    #[arg(long, value_name = "WHEN")]
    until: Option<When>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    master: MasterFlag,
}

impl Usage {
    pub(super) async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let filter = UsageFilter::new(self.by, self.since, self.until, Timestamp::wall())
            .map_err(|cause| RunError::Refused(RefusalKind::Invalid.because(cause)))?;
        let UsageReport { rows, omitted } = context.cluster(&self.master)?.link.call(call::usage(filter)).await?;
        if self.json {
            output::print_json(&rows)?;
        } else if self.csv {
            output::write(&as_csv(&rows)?)?;
        } else {
            output::print(&as_table(self.by, &rows))?;
        }
        if omitted > 0 {
            let omitted = count(omitted, "smaller row");
            output::notice(&format!("left out {omitted}: narrow the period with --since and --until"));
        }
        Ok(Exit::Success)
    }
}

fn resource_names(rows: &[UsageView]) -> BTreeSet<&String> {
    rows.iter().flat_map(|row| row.resource_seconds.keys()).collect()
}

/// In seconds, with one for each of `resources` last.
fn figures(row: &UsageView, resources: &BTreeSet<&String>, bytes_per_unit: f64) -> Vec<f64> {
    let named = resources.iter().map(|name| row.resource_seconds.get(*name).copied().unwrap_or(0.0));
    [row.core_seconds, row.cpu_seconds, row.memory_byte_seconds / bytes_per_unit].into_iter().chain(named).collect()
}

/// In hours, unless so little has run that all would read as zero.
fn as_table(by: Grouping, rows: &[UsageView]) -> String {
    let in_hours = rows.iter().any(|row| row.core_seconds >= SECONDS_PER_HOUR);
    let (unit, seconds_per_unit) = if in_hours { ("hours", SECONDS_PER_HOUR) } else { ("seconds", 1.0) };
    let resources = resource_names(rows);
    let measures = ["core", "cpu", "gib"].into_iter().chain(resources.iter().map(|name| name.as_str()));
    let header =
        [by.to_string(), "applications".to_owned()].into_iter().chain(measures.map(|it| format!("{it}-{unit}")));
    let lines = rows.iter().map(|row| {
        let figures = figures(row, &resources, GIBIBYTE).into_iter().map(|it| format!("{:.2}", it / seconds_per_unit));
        Vec::from_iter([row.name.clone(), row.applications.to_string()].into_iter().chain(figures))
    });
    table([header.map(|title| title.to_uppercase()).collect()].into_iter().chain(lines))
}

fn as_csv(rows: &[UsageView]) -> anyhow::Result<Vec<u8>> {
    let (mut writer, resources) = (csv::Writer::from_writer(Vec::new()), resource_names(rows));
    let header = ["name", "applications", "core_seconds", "cpu_seconds", "memory_byte_seconds"].map(str::to_owned);
    writer.write_record(header.into_iter().chain(resources.iter().map(|name| format!("resource_seconds.{name}"))))?;
    for row in rows {
        let figures = figures(row, &resources, 1.0).into_iter().map(|figure| format!("{figure:.3}"));
        writer.write_record([as_text(&row.name), row.applications.to_string()].into_iter().chain(figures))?;
    }
    Ok(writer.into_inner()?)
}

/// A spreadsheet runs a cell that starts like a formula, even one in quotes. Where it splits at semicolons, a cell
/// also starts behind each of those.
fn as_text(name: &str) -> String {
    let cell = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        if is_formula { format!("'{part}") } else { part.to_owned() }
    };
    Vec::from_iter(printable(name).split(';').map(cell)).join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(name: &str, core_seconds: f64) -> UsageView {
        UsageView { name: name.to_owned(), applications: 2, core_seconds, cpu_seconds: 1.5, ..UsageView::default() }
    }

    #[test]
    fn a_name_stays_text_in_a_spreadsheet() {
        let cases = [
            ("train", "train"),
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("-2", "'-2"),
            ("a;+1", "a;'+1"),
            ("a,\"b\"", "\"a,\"\"b\"\"\""),
            ("\t=1\n=2", "\\t=1\\n=2"),
        ];
        for (name, cell) in cases {
            let csv = String::from_utf8(as_csv(&[row(name, 3.0)]).unwrap()).unwrap();
            assert_eq!(csv.split_once('\n').unwrap().1, format!("{cell},2,3.000,1.500,0.000\n"));
        }
    }

    #[test]
    fn the_table_has_one_unit_and_a_column_for_each_resource() {
        let resource_seconds = [("gpu".to_owned(), 1_800.0)].into();
        let large = UsageView { memory_byte_seconds: 7_200.0 * GIBIBYTE, resource_seconds, ..row("loader", 9_000.0) };
        insta::assert_snapshot!(as_table(Grouping::User, &[large, row("analyst", 36.0)]), @r"
        USER     APPLICATIONS  CORE-HOURS  CPU-HOURS  GIB-HOURS  GPU-HOURS
        loader   2             2.50        0.00       2.00       0.50
        analyst  2             0.01        0.00       0.00       0.00
        ");
        insta::assert_snapshot!(as_table(Grouping::Queue, &[row("etl", 36.0)]), @r"
        QUEUE  APPLICATIONS  CORE-SECONDS  CPU-SECONDS  GIB-SECONDS
        etl    2             36.00         1.50         0.00
        ");
    }
}
