use std::time::Duration;

use hearth_common::model::application::ApplicationDescription;
use hearth_common::model::executor::ExitCause;
use hearth_common::model::ids::{Epoch, ExecutorId, ProfileId};
use hearth_common::model::resources::Resources;
use hearth_common::model::usage::{Day, Grouping, UsageFilter};
use hearth_common::model::user::User;
use hearth_common::protocol::{Answer, MAX_PAGE};
use hearth_common::time::Timestamp;
use hearth_common::view::usage::{UsageReport, UsageView};

use crate::records::{Batch, ExecutorRecord, Found, Metering, Query};
use crate::store::Database;
use crate::store::samples::{START, application, batch};

const HOUR: Duration = Duration::from_secs(3_600);

fn day(number: u32) -> Day {
    Day(Day::of(START).0 + number)
}

/// Counted from the midnight before day 0.
fn hour(number: u32) -> Timestamp {
    day(0).start() + number * HOUR
}

/// Of 2 cores, 10 bytes and half a GPU. It has used an hour of CPU in each hour.
fn executor(id: u32, queue: &str, started: u32, metered: u32) -> ExecutorRecord {
    ExecutorRecord {
        id: ExecutorId(id),
        profile: ProfileId(0),
        epoch: Epoch(0),
        worker: "worker-1".parse().unwrap(),
        node: "node".to_owned(),
        rack: None,
        host: "node.example".into(),
        resources: Resources { named: [("gpu".to_owned(), "0.5".parse().unwrap())].into(), ..Resources::new(2, 10) },
        sharing_group: None,
        started: hour(started),
        pid: None,
        dismissal: None,
        end: None,
        is_retired: false,
        metering: Metering { queue: queue.to_owned(), cpu: (metered - started) * HOUR, until: Some(hour(metered)) },
        revision: 1,
    }
}

fn ended(executor: ExecutorRecord) -> ExecutorRecord {
    ExecutorRecord { end: Some((executor.last_metered(), ExitCause::Done)), ..executor }
}

fn running(id: &str, name: &str, user: &str, executors: impl IntoIterator<Item = ExecutorRecord>) -> Batch {
    let mut app = application(id);
    app.spec.owner = User::holder_of_secret(user.parse().unwrap()).into();
    app.spec.description = ApplicationDescription { name: name.to_owned(), ..(*app.spec.description).clone() }.into();
    let mut batch = batch(&app, []);
    batch.facts.application(&app.spec.id).executors.extend(executors.into_iter().map(|it| (it.id, it)));
    batch
}

/// Application `a` was resumed in another queue, and `c` still runs.
fn database() -> Database {
    let database = Database::in_memory().unwrap();
    let batches = [
        running("a", "train", "loader", [executor(0, "etl", 20, 23)]),
        running("a", "train", "loader", [ended(executor(0, "etl", 20, 26)), ended(executor(1, "adhoc", 30, 31))]),
        running("b", "train", "analyst", [ended(executor(0, "etl", 1, 2)), ended(executor(1, "etl", 1, 3))]),
        running("c", "serve", "loader", [executor(0, "etl", 40, 49)]),
    ];
    // A batch that comes twice adds nothing.
    for batch in batches.iter().flat_map(|batch| [batch, batch]) {
        database.apply(batch).unwrap();
    }
    database
}

/// As it stands at hour 50.
fn report(database: &Database, by: Grouping, since: u32, until: u32) -> UsageReport {
    let filter = UsageFilter { by, since: day(since), until: day(until) };
    match database.read(&Query::Usage { filter, now: hour(50) }).unwrap() {
        Found::Answer(Answer::Usage(report)) => report,
        other => panic!("{other:?}"),
    }
}

fn row(name: &str, applications: u64, hours_held: u32, cpu_hours: u32) -> UsageView {
    let seconds = (hours_held * HOUR).as_secs_f64();
    UsageView {
        name: name.to_owned(),
        applications,
        core_seconds: 2.0 * seconds,
        cpu_seconds: (cpu_hours * HOUR).as_secs_f64(),
        memory_byte_seconds: 10.0 * seconds,
        resource_seconds: [("gpu".to_owned(), 0.5 * seconds)].into(),
    }
}

#[test]
fn usage_is_split_at_midnight_and_running_work_counts_until_now() {
    let database = database();
    let cases = [
        (Grouping::User, 0, 9, vec![row("loader", 2, 17, 16), row("analyst", 1, 3, 3)]),
        (Grouping::Queue, 0, 9, vec![row("etl", 3, 19, 18), row("adhoc", 1, 1, 1)]),
        (Grouping::Application, 0, 9, vec![row("serve", 1, 10, 9), row("train", 2, 10, 10)]),
        (Grouping::User, 0, 0, vec![row("loader", 1, 4, 4), row("analyst", 1, 3, 3)]),
        (Grouping::User, 1, 1, vec![row("loader", 2, 11, 11)]),
        (Grouping::User, 2, 2, vec![row("loader", 1, 2, 1)]),
        (Grouping::User, 3, 9, vec![]),
    ];
    for (by, since, until, rows) in cases {
        assert_eq!(report(&database, by, since, until), UsageReport { rows, omitted: 0 }, "{by}, {since} to {until}");
    }
}

#[test]
fn recent_usage_has_live_executors_until_their_latest_report() {
    let recent = database().recent_usage().unwrap();
    let recent = Vec::from_iter(recent.iter().map(|it| (it.day, it.user.as_str(), it.core_seconds / 3_600.0)));
    let expected = [(0, "analyst", 6.0), (0, "loader", 8.0), (1, "loader", 22.0), (2, "loader", 2.0)];
    assert_eq!(recent, expected.map(|(number, user, core_hours)| (day(number), user, core_hours)));
}

#[test]
fn usage_outlives_its_application_for_400_days() {
    let (database, mut removal) = (database(), Batch::default());
    let before = report(&database, Grouping::User, 0, 9);
    removal.facts.remove_application("a".parse().unwrap());
    removal.facts.remove_application("b".parse().unwrap());
    database.apply(&removal).unwrap();
    while database.collect_garbage().unwrap().is_some() {}
    assert!(!database.expire_usage(day(400).end() - HOUR).unwrap());
    assert_eq!(report(&database, Grouping::User, 0, 9), before);

    while database.expire_usage(day(401).start()).unwrap() {}
    assert_eq!(report(&database, Grouping::User, 0, 9).rows, [row("loader", 2, 13, 12)]);
}

#[test]
fn a_long_report_keeps_its_largest_rows_and_counts_the_others() {
    let (database, mut all) = (Database::in_memory().unwrap(), Batch::default());
    for number in 0..MAX_PAGE + 2 {
        let (name, hours) = (format!("job-{number}"), if number < 2 { 1 } else { 2 });
        all.append(running(&name, &name, "loader", [ended(executor(0, "etl", 0, hours))]));
    }
    database.apply(&all).unwrap();
    let UsageReport { rows, omitted } = report(&database, Grouping::Application, 0, 0);
    assert_eq!((rows.len(), omitted), (MAX_PAGE as usize, 2));
    assert!(rows.iter().all(|it| *it == row(&it.name, 1, 2, 2)));
}

#[test]
fn each_of_the_largest_has_a_series_of_days_and_the_others_share_one() {
    let series = |database: &Database| {
        let filter = UsageFilter { by: Grouping::User, since: day(0), until: day(9) };
        let found = database.read(&Query::DailyUsage { filter, now: hour(50) }).unwrap();
        let Found::Answer(Answer::DailyUsage(series)) = found else { panic!("{found:?}") };
        // Each executor has two cores.
        let hours_held = |(day, seconds): (Day, f64)| (day, (seconds / 7_200.0) as u32);
        Vec::from_iter(series.into_iter().map(|it| (it.name, Vec::from_iter(it.days.into_iter().map(hours_held)))))
    };
    let database = database();
    let loader = (Some("loader".to_owned()), vec![(day(0), 4), (day(1), 11), (day(2), 2)]);
    assert_eq!(series(&database), [loader, (Some("analyst".to_owned()), vec![(day(0), 3)])]);

    for user in "uvwxyzt".chars().map(String::from) {
        database.apply(&running(&user, "small", &user, [ended(executor(0, "etl", 30, 31))])).unwrap();
    }
    assert_eq!(series(&database)[7..], [(None, vec![(day(1), 2)])]);
}
