use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::{TempDir, tempdir};

use super::*;

type Contents = BTreeMap<u64, (Vec<u8>, Vec<u8>)>;

fn open(directory: &Path, segment_bytes: u64) -> DiskSpool {
    let (mut spool, problems) = DiskSpool::open_quietly(directory).unwrap();
    assert_eq!(problems, [""; 0]);
    spool.segment_bytes = segment_bytes;
    spool
}

/// What a node gets back at its start, and the errors that it meets.
fn recover(spool: &mut DiskSpool) -> (Contents, Vec<String>) {
    let (found, mut contents, mut errors) = (spool.recover(), Contents::new(), Vec::new());
    assert!(found.is_sorted());
    for (key, head, length) in found {
        match spool.read(key) {
            Ok(body) => assert!(body.len() == length && contents.insert(key, (head, body)).is_none()),
            Err(error) => errors.push(error),
        }
    }
    (contents, errors)
}

fn reopen(directory: &Path) -> (Contents, Vec<String>) {
    let (mut spool, problems) = DiskSpool::open_quietly(directory).unwrap();
    let (contents, errors) = recover(&mut spool);
    (contents, [problems, errors].concat())
}

fn add(spool: &mut DiskSpool, model: &mut Contents, head: &[u8], body: &[u8]) -> u64 {
    let key = spool.append(head, body).unwrap();
    assert!(model.keys().all(|&earlier| earlier < key));
    model.insert(key, (head.into(), body.into()));
    key
}

fn disk_use(directory: &Path) -> u64 {
    fs::read_dir(directory).unwrap().filter_map(|file| file.unwrap().metadata().ok()).map(|file| file.len()).sum()
}

/// One segment with four entries, of which the second is removed by a mark at the end.
struct Small {
    top: TempDir,
    path: PathBuf,
    bytes: Vec<u8>,
    entries: Contents,
    removed: u64,
}

impl Small {
    fn new() -> Small {
        let top = tempdir().unwrap();
        let (mut spool, mut entries) = (open(top.path(), SEGMENT_BYTES), Contents::new());
        add(&mut spool, &mut entries, b"head", b"first");
        let removed = add(&mut spool, &mut entries, b"", b"");
        let frames_of_another_spool = [Entry::new(7, b"h", b"b").encode(12), format::mark(12, 50)].concat();
        add(&mut spool, &mut entries, b"third", &frames_of_another_spool);
        add(&mut spool, &mut entries, b"4", b"last");
        spool.remove(removed);
        let path = spool.path(0);
        Small { top, bytes: fs::read(&path).unwrap(), path, entries, removed }
    }

    /// Where an entry lies. In the first segment, a key is an offset.
    fn span(&self, key: u64) -> std::ops::Range<usize> {
        let (head, body) = &self.entries[&key];
        key as usize..key as usize + format::ENTRY_BYTES + head.len() + body.len()
    }
}

#[test]
fn nothing_is_made_or_started_before_the_first_append() {
    let top = tempdir().unwrap();
    let directory = top.path().join("a/spool");
    let mut spool = DiskSpool::open(&directory).unwrap();
    spool.remove(12);
    assert!(spool.recover().is_empty() && spool.read(12).is_err());
    assert!(spool.syncer.is_none() && !top.path().join("a").exists());
    spool.append(b"head", b"body").unwrap();
    assert!(spool.syncer.is_some() && disk_use(&directory) > 0);
}

#[test]
fn a_spool_in_use_cannot_be_opened() {
    let top = tempdir().unwrap();
    let _first = DiskSpool::open(top.path()).unwrap();
    let error = DiskSpool::open(top.path()).err().unwrap().to_string();
    assert!(error.contains("another process is using it"), "{error}");
}

#[test]
fn a_spool_cut_at_any_byte_keeps_its_whole_entries_and_takes_more() {
    let small = Small::new();
    for cut in 0..=small.bytes.len() {
        let top = tempdir().unwrap();
        let path = top.path().join(small.path.file_name().unwrap());
        fs::write(&path, &small.bytes[..cut]).unwrap();
        let mut expected = small.entries.clone();
        expected.retain(|&key, _| small.span(key).end <= cut && (key != small.removed || cut < small.bytes.len()));
        let ends = small.entries.keys().map(|&key| small.span(key).end);
        let whole = ends.chain([0, format::HEADER.len(), small.bytes.len()]).filter(|&end| end <= cut).max().unwrap();
        let torn = format!("{}: skipped an unfinished write: {} bytes at offset {whole}", path.display(), cut - whole);

        let (mut spool, problems) = DiskSpool::open_quietly(top.path()).unwrap();
        assert_eq!(problems, Vec::from_iter((whole < cut).then_some(torn)));
        assert_eq!(recover(&mut spool), (expected.clone(), vec![]), "cut at {cut}");
        expected.pop_first().into_iter().for_each(|(key, _)| spool.remove(key));
        add(&mut spool, &mut expected, b"new", b"entry");
        drop(spool);
        assert_eq!(reopen(top.path()), (expected, vec![]), "cut at {cut}");
    }
}

#[test]
fn a_damaged_byte_loses_only_its_entry_and_is_reported_with_its_place() {
    let small = Small::new();
    let mark = small.bytes.len() - format::mark(0, 0).len();
    // A raised version has a test of its own.
    for at in (0..8).chain(format::HEADER.len()..small.bytes.len()) {
        let mut bytes = small.bytes.clone();
        bytes[at] ^= 0x10;
        fs::write(&small.path, bytes).unwrap();
        let hit = small.entries.keys().copied().find(|&key| small.span(key).contains(&at));
        let mut expected = small.entries.clone();
        expected.retain(|&key, _| Some(key) != hit && (key != small.removed || at >= mark));
        let (contents, problems) = reopen(small.top.path());
        assert_eq!(contents, expected, "byte {at}");
        let place = format!("at offset {}", hit.unwrap_or(if at < mark { 0 } else { mark as u64 }));
        let names_it = |problem: &String| problem.contains(&place) && problem.contains(small.path.to_str().unwrap());
        assert!(problems.len() == 1 && names_it(&problems[0]), "byte {at}: {problems:?}");
    }
}

#[test]
fn files_of_a_newer_version_or_of_other_programs_are_left_alone() {
    let mut small = Small::new();
    small.bytes[8] = 2;
    fs::write(&small.path, &small.bytes).unwrap();
    fs::write(small.top.path().join("notes.spool"), "mine").unwrap();
    let (mut spool, problems) = DiskSpool::open_quietly(small.top.path()).unwrap();
    assert!(problems.len() == 1 && problems[0].contains("(version 2) needs a newer Cairn"), "{problems:?}");
    assert!(spool.recover().is_empty());
    let key = spool.append(b"head", b"body").unwrap();
    spool.remove(key);
    assert_eq!(fs::read(&small.path).unwrap(), small.bytes);
    assert_eq!(disk_use(small.top.path()), small.bytes.len() as u64 + 4);
}

#[test]
fn a_full_disk_is_an_error_that_leaves_the_spool_usable() {
    let top = tempdir().unwrap();
    let (mut spool, mut model) = (open(top.path(), SEGMENT_BYTES), Contents::new());
    let [first, second] = [b"one", b"two"].map(|body| add(&mut spool, &mut model, b"head", body));
    let before = disk_use(top.path());
    spool.write_at = |file, bytes, offset| {
        file.write_all_at(&bytes[..bytes.len() / 2], offset)?;
        Err(rustix::io::Errno::NOSPC.into())
    };
    for _ in 0..3 {
        let error = spool.append(b"head", b"no room").unwrap_err();
        assert!(error.contains("No space left") && error.contains(top.path().to_str().unwrap()), "{error}");
    }
    spool.remove(first);
    assert_eq!(spool.read(second).unwrap(), b"two");
    assert_eq!((disk_use(top.path()), fs::read_dir(top.path()).unwrap().count()), (before, 1));

    spool.write_at = File::write_all_at;
    add(&mut spool, &mut model, b"head", b"three");
    drop(spool);
    // The first comes back, because its mark had no room.
    assert_eq!(reopen(top.path()), (model, vec![]));
}

#[test]
fn a_spool_whose_directory_was_deleted_starts_again() {
    let top = tempdir().unwrap();
    let directory = top.path().join("spool");
    let mut spool = DiskSpool::open(&directory).unwrap();
    let lost = spool.append(b"head", b"lost").unwrap();
    fs::remove_dir_all(&directory).unwrap();
    assert!(spool.read(lost).is_err() && spool.append(b"head", b"refused").is_err());
    let kept = spool.append(b"head", b"kept").unwrap();
    assert_eq!(spool.read(kept).unwrap(), b"kept");
}

#[test]
fn a_few_old_entries_do_not_hold_on_to_the_space_of_many_removed_ones() {
    let top = tempdir().unwrap();
    let (mut spool, mut model) = (open(top.path(), 4096), Contents::new());
    for round in 0..100 {
        add(&mut spool, &mut model, b"stalled", &[round]);
        let busy = spool.append(b"busy", &[round; 3000]).unwrap();
        spool.remove(busy);
    }
    // Moved segments go after a background sync.
    let deadline = Instant::now() + Duration::from_secs(60);
    while disk_use(top.path()) > 2 * (spool.live + 4096) {
        assert!(Instant::now() < deadline, "{} bytes are still in use", disk_use(top.path()));
        std::thread::sleep(Duration::from_millis(20));
    }
    drop(spool);
    assert_eq!(reopen(top.path()), (model, vec![]));
}

#[test]
fn an_entry_that_a_crash_left_in_two_segments_comes_back_once() {
    let small = Small::new();
    fs::write(small.top.path().join(format!("{SEGMENT_BYTES:016x}.spool")), &small.bytes).unwrap();
    let mut expected = small.entries.clone();
    expected.remove(&small.removed);
    assert_eq!(reopen(small.top.path()), (expected, vec![]));
    assert!(!small.path.exists());
}

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<u8>, Vec<u8>),
    Remove(prop::sample::Index),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let bytes = |most| prop::collection::vec(any::<u8>(), 0..most);
    prop_oneof![
        20 => (bytes(8), prop_oneof![bytes(4), bytes(400)]).prop_map(|(head, body)| Step::Append(head, body)),
        16 => any::<prop::sample::Index>().prop_map(Step::Remove),
        1 => Just(Step::Restart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn the_spool_behaves_like_a_map(segment_bytes in 1..1000u64, steps in prop::collection::vec(step(), 0..150)) {
        let top = tempdir().unwrap();
        let (mut spool, mut model) = (open(top.path(), segment_bytes), Contents::new());
        for step in steps.into_iter().chain([Step::Restart]) {
            match step {
                Step::Append(head, body) => drop(add(&mut spool, &mut model, &head, &body)),
                Step::Remove(_) if model.is_empty() => {}
                Step::Remove(index) => {
                    let key = *model.keys().nth(index.index(model.len())).unwrap();
                    prop_assert_eq!(spool.read(key), Ok(model.remove(&key).unwrap().1));
                    spool.remove(key);
                    prop_assert!(spool.read(key).is_err());
                }
                Step::Restart => {
                    drop(spool);
                    spool = open(top.path(), segment_bytes);
                    prop_assert_eq!(recover(&mut spool), (model.clone(), vec![]));
                    prop_assert_eq!(spool.stored, disk_use(top.path()));
                }
            }
        }
        model.keys().for_each(|&key| spool.remove(key));
        drop(spool);
        prop_assert_eq!(fs::read_dir(top.path()).unwrap().count(), 0);
    }
}
