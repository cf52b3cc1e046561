use std::fs;

use ebbtide_model::snapshot::{ClusterState, Object};
use ebbtide_model::{Catalogue, CatalogueEntry, Node, NodeTemplate, Pod, PodSpec, Resources, UsageError, keys};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::recording::{Recorder, is_recording, moment, moment_of, save_snapshot, segments};

/// `two_passes` as the first release wrote them. It must never be written again.
const VERSION_1: &str = include_str!("version-1.jsonl");

/// Pods that come, go and come back on other nodes, a frame a minute.
fn churn(frames: usize) -> Vec<Frame> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut state = ClusterState::default();
    let frames = (0..frames as u32).map(|minute| {
        for _ in 0..rng.random_range(0..20) {
            let node = format!("node-{}", rng.random_range(0..5));
            let spec = PodSpec { requests: Resources::new(rng.random_range(1..4), 0, 1), ..PodSpec::default() };
            let pod = Pod {
                name: format!("pod-{}", rng.random_range(0..30)).into(),
                uid: format!("{:x}", rng.random::<u128>()).into(),
                node: rng.random_bool(0.7).then(|| node.as_str().into()),
                spec: spec.into(),
                ..Pod::default()
            };
            if let Some(old) = state.find_pod(&pod.key()).cloned() {
                state.remove(&Object::Pod(old).id());
            }
            let node = Node { name: node.into(), ready: rng.random(), ..Node::default() };
            for object in [Object::Pod(pod), Object::Node(Arc::new(node))] {
                let _ = if rng.random_bool(0.7) { state.upsert(object) } else { state.remove(&object.id()) };
            }
        }
        let snapshot = Snapshot { cluster: Arc::new(state.clone()), ..Snapshot::default() };
        Frame::unplanned(start() + Duration::from_secs(60) * minute, snapshot)
    });
    frames.collect()
}

#[test]
fn a_pass_comes_back_whole_but_for_its_providers() {
    let mut frames = two_passes();
    let read = read_all(write(&frames, &PLAIN).path());
    for config in frames.iter_mut().filter_map(|frame| frame.config.as_mut()) {
        Arc::make_mut(config).providers.clear();
    }
    assert_eq!(read, frames);
}

#[test]
fn version_1_is_still_read() {
    let (read, expected) = (moment_of(VERSION_1.as_bytes(), None).unwrap(), &two_passes()[1]);
    assert_eq!((read.at, &read.snapshot, &read.brakes), (expected.at, &expected.snapshot, &expected.brakes));
    assert_eq!((read.purpose, read.seed, read.follows), (Purpose::Loop, u64::MAX, true));
    assert_eq!(read.memory.timers["batch"].removable["acme-node-2"], start());
    assert_eq!(read.config.unwrap().pools[0].groups[0].price, Some(0.1));
    assert_eq!(read.plan.unwrap()["unplaced"][0]["pod"], "acme-shop/acme-huge");
}

#[test]
fn a_later_version_and_a_broken_entry_are_named() {
    let error = |text: String| format!("{:#}", moment_of(text.as_bytes(), None).unwrap_err());
    assert!(error(VERSION_1.replacen(":1,", ":2,", 1)).contains("version 2; use a newer ebbtide"));
    assert!(error(VERSION_1.replacen("{\"config\"", "{config", 1)).contains("entry 2"));
    assert!(error(VERSION_1[..400].to_owned()).contains("cut short"));
}

#[test]
fn a_snapshot_survives_being_saved_by_windows() {
    let utf16 = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"));
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(moment_of(utf16.as_slice(), None).unwrap(), moment_of(VERSION_1.as_bytes(), None).unwrap());
}

#[test]
fn changes_add_up_to_every_state_and_a_spec_is_written_once() {
    let frames = churn(150);
    let dir = write(&frames, &PLAIN);
    assert_eq!(segments::list(dir.path()).unwrap().len(), 3);
    assert_eq!(read_all(dir.path()), frames);
    assert_eq!(text_of(&dir).lines().filter(|line| line.starts_with("{\"spec\"")).count(), 3);
}

#[test]
fn a_moment_is_found_in_any_segment() {
    let frames = churn(150);
    let dir = write(&frames, &PLAIN);
    for frame in [0, 59, 60, 149].map(|at| &frames[at]) {
        for later in [0, 59] {
            assert_eq!(moment(dir.path(), Some(frame.at + Duration::from_secs(later))).unwrap(), *frame);
        }
    }
    assert_eq!(moment(dir.path(), None).unwrap(), frames[149]);
    let too_early = moment(dir.path(), Some(start() - Duration::from_secs(1))).unwrap_err();
    assert!(too_early.is::<UsageError>() && too_early.to_string().contains("begins at 2026-06-01T12:00:00Z"));
}

#[test]
fn a_segment_cut_anywhere_gives_its_whole_frames_and_the_next_run_carries_on() {
    let frames = churn(8);
    let dir = write(&frames, &PLAIN);
    let (whole, path) = (first_segment(&dir), dir.path().join("segment-000001.jsonl.zst"));
    let mut counts = Vec::new();
    for length in (0..whole.len()).step_by(7).chain([whole.len() - 1]) {
        fs::write(&path, &whole[..length]).unwrap();
        let read = read_all(dir.path());
        assert_eq!(read, frames[..read.len()]);
        counts.push(read.len());
    }
    assert!(counts.is_sorted() && counts.contains(&4) && counts.ends_with(&[8]), "{counts:?}");

    fs::write(&path, &whole[..whole.len() / 2]).unwrap();
    let before = read_all(dir.path());
    let recorder = Recorder::start(dir.path(), &PLAIN).unwrap();
    assert!(Recorder::start(dir.path(), &PLAIN).is_err_and(|error| error.to_string().contains("another process")));
    recorder.saw(frames[7].at, frames[7].snapshot.clone());
    recorder.finish();
    assert_eq!(read_all(dir.path()), [&before, &frames[7..]].concat());
}

#[test]
fn the_cap_takes_the_oldest_segments_and_no_other_file() {
    let (frames, settings) = (churn(600), Settings { max_size: 32 << 10, ..PLAIN });
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("notes.txt"), "mine").unwrap();
    let mut folder = Folder::open(dir.path(), &settings).unwrap();
    for frame in &frames {
        folder.frame(frame).unwrap();
        let size: u64 = segments::list(dir.path()).unwrap().values().map(|path| path.metadata().unwrap().len()).sum();
        assert!(size <= settings.max_size);
    }
    let read = read_all(dir.path());
    assert!((50..300).contains(&read.len()), "{}", read.len());
    assert!(frames.ends_with(&read));
    assert!(dir.path().join("notes.txt").exists());
}

#[test]
fn a_failing_disk_loses_frames_and_is_tried_again() {
    let (frames, dir) = (churn(3), TempDir::new().unwrap());
    let recorder = Recorder::start(dir.path(), &PLAIN).unwrap();
    fs::create_dir(dir.path().join("segment-000001.jsonl.zst")).unwrap();
    frames.iter().for_each(|frame| recorder.saw(frame.at, frame.snapshot.clone()));
    recorder.finish();
    assert_eq!(recorder.written_and_lost(), (2, 1));
    assert_eq!(read_all(&dir.path().join("segment-000002.jsonl.zst")), frames[1..]);
}

#[test]
fn a_saved_snapshot_is_recognised_and_serves_any_time() {
    let (frame, dir) = (churn(9).remove(8), TempDir::new().unwrap());
    for name in ["plain.json", "small.zst"] {
        let path = dir.path().join(name);
        save_snapshot(&path, &frame, false).unwrap();
        assert!(is_recording(&path));
        assert_eq!(moment(&path, Some(Time::default())).unwrap(), frame);
    }
    fs::write(dir.path().join("pods.json"), r#"{"kind": "List", "apiVersion": "v1", "items": []}"#).unwrap();
    assert!(!is_recording(&dir.path().join("pods.json")) && !is_recording(dir.path()));
}

#[test]
fn a_discovered_group_comes_back_with_the_entry_that_found_it() {
    let mut frames = two_passes();
    for config in frames.iter_mut().filter_map(|frame| frame.config.as_mut()) {
        Arc::make_mut(config).pools[0].groups[0].found_by = Some("tagged".into());
    }
    let read = read_all(write(&frames, &PLAIN).path());
    assert_eq!(read[1].config.as_ref().unwrap().pools, frames[1].config.as_ref().unwrap().pools);
}

#[test]
fn a_catalogue_is_written_once_however_often_its_listing_changes() {
    let labels = [(keys::INSTANCE_TYPE, "one-of-thousands")].into_iter().collect();
    let entry = CatalogueEntry::new(NodeTemplate { labels, ..NodeTemplate::default() }, Some(0.25));
    let catalogue = Some(Arc::new(Catalogue::new(entry.into_iter().collect(), Vec::new())));
    let mut frames = churn(4);
    for (min, frame) in (0..).zip(&mut frames) {
        let listing = Listing { min, catalogue: catalogue.clone().filter(|_| min < 3), ..Listing::default() };
        frame.snapshot.groups =
            [(GroupKey { pool: "p".into(), group: "any".into() }, GroupView::listed(listing))].into();
    }
    let dir = write(&frames, &PLAIN);
    assert_eq!(read_all(dir.path()), frames);
    let text = String::from_utf8(zstd::decode_all(&*first_segment(&dir)).unwrap()).unwrap();
    assert_eq!(text.lines().filter(|line| line.contains("one-of-thousands")).count(), 1);
}

#[test]
fn no_flipped_bit_changes_a_frame_unnoticed_and_a_cut_is_no_damage() {
    let frames = churn(8);
    let dir = write(&frames, &PLAIN);
    let (whole, path) = (first_segment(&dir), dir.path().join("segment-000001.jsonl.zst"));
    let (mut noticed, places) = (0, (0..whole.len()).step_by(37));
    for at in places.clone() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        fs::write(&path, flipped).unwrap();
        let mut reader = read(dir.path()).unwrap();
        match reader.by_ref().collect::<Result<Vec<_>, _>>() {
            // A block that claims to be longer than the file looks like a crash.
            Ok(read) if reader.count_damaged() == 0 => assert!(frames.starts_with(&read), "byte {at}"),
            _ => noticed += 1,
        }
        fs::write(&path, &whole[..at]).unwrap();
        let mut reader = read(dir.path()).unwrap();
        assert!(reader.by_ref().all(|frame| frame.is_ok()) && reader.count_damaged() == 0, "cut at {at}");
    }
    assert!(noticed * 10 > places.len() * 9, "{noticed} of {}", places.len());
}
