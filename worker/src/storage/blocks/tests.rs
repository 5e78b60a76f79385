use std::io::Write;

use hearth_common::model::ids::ExecutorId;

use super::*;
use crate::storage::shuffle::Sorter;

fn block(stage: u32, index: u32, kind: BlockKind) -> BlockId {
    BlockId { attempt: AttemptId { stage: StageId(stage), index, attempt: 0 }, executor: ExecutorId(0), kind }
}

fn store(blocks: &BlockFolder, block: BlockId) {
    let mut file = blocks.create(block).unwrap();
    file.write_all(b"text").unwrap();
    file.commit().unwrap();
}

#[test]
fn a_block_appears_whole_or_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (blocks, kept) = (BlockFolder::new(folder.path().to_owned()), block(0, 0, BlockKind::Kept));
    let mut file = blocks.create(kept).unwrap();
    file.write_all(b"half").unwrap();
    assert!(blocks.open(kept).is_err());
    drop(file);
    assert_eq!(fs::read_dir(blocks.folder_of(kept)).unwrap().count(), 0);
}

#[test]
fn dropping_a_stage_spares_other_stages_and_undelivered_output() {
    let folder = tempfile::tempdir().unwrap();
    let blocks = BlockFolder::new(folder.path().to_owned());
    let all = [
        block(1, 0, BlockKind::Kept),
        block(1, 0, BlockKind::Shuffle(StageId(2))),
        block(1, 0, BlockKind::Stdout),
        block(2, 0, BlockKind::Kept),
    ];
    all.iter().for_each(|block| store(&blocks, *block));
    blocks.drop_stages(&[StageId(1)]);
    assert_eq!(all.map(|block| blocks.open(block).is_ok()), [false, false, true, true]);
}

#[test]
fn a_missing_or_damaged_shuffle_block_fails_its_own_stream_alone() {
    let folder = tempfile::tempdir().unwrap();
    let blocks = BlockFolder::new(folder.path().to_owned());
    let [missing, damaged, whole] = [0, 1, 2].map(|index| block(0, index, BlockKind::Shuffle(StageId(1))));
    store(&blocks, damaged);
    let (mut sorter, mut file) = (Sorter::new(1, 1 << 10, folder.path()), blocks.create(whole).unwrap());
    sorter.write_all(b"line\n").unwrap();
    map_file::write(&mut *sorter.finish().unwrap(), 1, &mut file).unwrap();
    file.commit().unwrap();

    let chunks = Vec::from_iter(blocks.read_shuffle(vec![missing, damaged, whole], 0));
    let [Chunk::Failed(first), Chunk::Failed(second), Chunk::Data(_), Chunk::End] = &chunks[..] else {
        panic!("{chunks:?}")
    };
    for (error, block, cause) in [(first, missing, "No such file"), (second, damaged, "damaged")] {
        assert!(error.contains(cause) && error.contains(blocks.path_of(block).to_str().unwrap()), "{error}");
    }
}
