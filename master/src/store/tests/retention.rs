use std::time::Duration;

use hearth_common::model::application::Outcome;
use hearth_common::model::history::{AttemptState, Event};
use hearth_common::model::ids::AppId;
use hearth_common::protocol::Attachment;
use hearth_common::units::{Size, Span};

use crate::records::{Batch, BlobFile, BlobHash, Content};
use crate::store::blobs::FileChore;
use crate::store::samples::{START, application, attempt, batch, batch_with};
use crate::store::{Database, Retention};

const HOUR: Duration = Duration::from_secs(3_600);

/// `live` is unfinished, and the others finished as many hours after the start as their names say.
fn database() -> Database {
    let database = Database::in_memory().unwrap();
    for (id, hours) in [("live", None), ("h2", Some(2)), ("h1", Some(1)), ("h9", Some(9))] {
        let mut app = application(id);
        app.status.life.end = hours.map(|hours| (START + hours * HOUR, Outcome::Finished));
        database.apply(&batch(&app, [])).unwrap();
    }
    database
}

#[test]
fn the_oldest_finished_applications_go_by_age_and_by_size() {
    let database = database();
    let cases: [(u32, u64, u32, &[&str]); 5] = [
        (24, 1 << 30, 1, &[]),
        (5, 1 << 30, 1, &["h1", "h2"]),
        (0, 1 << 30, 1, &["h1", "h2", "h9"]),
        (24, 1, 1, &["h1"]),
        (24, 1, 12, &[]),
    ];
    for (age, size, interval, expected) in cases {
        let retention = Retention {
            retention_age: Span(age * HOUR),
            retention_size: Size(size),
            retention_interval: Span(interval * HOUR),
        };
        let expired = database.expired(&retention, START + 10 * HOUR).unwrap();
        assert_eq!(expired.iter().map(AppId::as_str).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_huge_application_goes_in_steps_and_leaves_nothing() {
    let (database, huge) = (database(), application("huge"));
    let pages = || database.0.pragma_query_value(None, "page_count", |row| row.get::<_, u32>(0)).unwrap();
    let before = (database.bytes().unwrap(), pages());
    let mut saved = batch(&huge, (0..11_000).map(|index| Event::Attempt(attempt(index, 0, AttemptState::Finished))));
    let file = Content::File(BlobFile { name: "tar".to_owned(), bytes: 1 << 30, hash: BlobHash("hash".to_owned()) });
    saved.append(batch_with(&huge, Attachment::Files, file));
    database.apply(&saved).unwrap();
    assert!(database.bytes().unwrap() > 1 << 30);

    let mut removal = Batch::default();
    removal.facts.remove_application(huge.spec.id);
    database.apply(&removal).unwrap();
    let steps: Vec<_> = std::iter::from_fn(|| database.collect_garbage().unwrap()).collect();
    assert_eq!(steps, [vec![], vec![], vec![FileChore::Remove("tar".to_owned())]]);
    assert_eq!((database.bytes().unwrap(), pages()), before);
    assert_eq!(database.snapshot().unwrap().applications.len(), 4);
}
