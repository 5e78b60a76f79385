use std::fs;

use hearth_common::model::application::{Program, ServiceCommand};
use hearth_common::protocol::Attachment;
use tempfile::TempDir;

use super::folder::open;
use crate::records::{Batch, BlobFile, Content};
use crate::store::samples::{Sample, application, batch, batch_with};

#[test]
fn equal_uploads_share_one_file_which_goes_with_the_last_of_them() {
    let path = TempDir::new().unwrap();
    let (mut folder, _) = open(path.path()).unwrap();
    let files = path.path().join("attachments");
    fs::create_dir(&files).unwrap();
    let count = || fs::read_dir(&files).unwrap().count();
    for name in ["a", "b"] {
        fs::write(files.join(name), "same").unwrap();
        let content =
            Content::File(BlobFile { name: name.to_owned(), bytes: 4, hash: folder.blobs().hash(name).unwrap() });
        folder.commit(&batch_with(&application(name), Attachment::Files, content)).unwrap();
    }
    for (name, left) in [("a", 1), ("b", 0)] {
        let content = folder.database.attachment(&name.parse().unwrap(), Attachment::Files).unwrap();
        assert!(folder.blobs().open(content.unwrap().file().unwrap()).is_ok() && count() == 1);
        let mut removal = Batch::default();
        removal.facts.remove_application(name.parse().unwrap());
        folder.commit(&removal).unwrap();
        while folder.collect_garbage().unwrap() {}
        assert_eq!(count(), left);
    }
}

/// Many rows of many sizes, so that SQLite moves them between pages before they go.
#[test]
fn erased_variables_are_in_no_file() {
    let path = TempDir::new().unwrap();
    let (mut folder, _) = open(path.path()).unwrap();
    let is_kept = || {
        let files = ["master.db", "master.db-wal"].map(|name| fs::read(path.path().join(name)).unwrap());
        files.iter().any(|bytes| String::from_utf8_lossy(bytes).contains("s3cr3t"))
    };
    let mut random = fastrand::Rng::with_seed(1);
    let mut apps: Vec<Sample> = Vec::new();
    for number in 0..200 {
        let value = format!("{number}{}", "s3cr3t".repeat(random.usize(1..900)));
        let mut app = application(&format!("app{number}"));
        let mut command = ServiceCommand::default();
        command.env.0.insert("KEY".to_owned(), value.as_str().into());
        std::sync::Arc::make_mut(&mut app.spec.profiles)[0].program = Program::Service(command);
        folder.commit(&batch_with(&app, Attachment::Environment, Content::Inline(value.into()))).unwrap();
        apps.push(app);
    }
    assert!(is_kept());
    random.shuffle(&mut apps);
    for mut app in apps {
        app.spec.erase_variables();
        let mut erasure = batch(&app, []);
        erasure.facts.application(&app.spec.id).attachments.insert(Attachment::Environment, None);
        folder.commit(&erasure).unwrap();
    }
    folder.scrub().unwrap();
    assert!(!is_kept());
}
