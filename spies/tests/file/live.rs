//! Input that is still being written.

use std::fs::{self, File};
use std::io::Write;

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::Run;

#[test]
fn a_pipe_gives_each_record_as_its_last_byte_arrives() {
    let top = tempfile::tempdir().unwrap();
    for (name, lines) in [
        ("csv", ["time,x\r\n1,é\r", "\n2,\"a\r\nb\"\n"]),
        ("bare", ["x,y\né,1\n", "\"a\r\nb\",2\n"]),
        ("json", ["{\"x\":\"é\"}\n", "{\"x\":\"a\\r\\nb\"}\n"]),
    ] {
        let path = top.path().join(name);
        mkfifoat(CWD, &path, Mode::RWXU).unwrap();
        let mut pipe = File::options().read(true).write(true).open(&path).unwrap();
        let mut run = Run::open(&path, "");
        for (line, so_far) in lines.iter().zip([r#""é""#, r#""é" "a\r\nb""#]) {
            for byte in line.bytes() {
                pipe.write_all(&[byte]).unwrap();
                run.spy.sample(&mut run.out).unwrap();
            }
            assert_eq!(run.column("x"), so_far, "{name}");
        }
        drop(pipe);
        run.until(|run| run.out.ended);
        run.complains(&[]);
    }
}

#[test]
fn a_followed_file_may_appear_grow_move_and_be_rewritten() {
    let top = tempfile::tempdir().unwrap();
    let path = top.path().join("log");
    let mut run = Run::open(&path, "follow = true");
    run.until(|run| run.error.is_some());

    let mut file = File::create(&path).unwrap();
    file.write_all(b"x,y\n1,0\n2").unwrap();
    run.until(|run| run.column("x") == "1");
    file.write_all(b"2,0\n").unwrap();
    run.until(|run| run.column("x") == "1 22");

    fs::rename(&path, top.path().join("old")).unwrap();
    file.write_all(b"3,0\n").unwrap();
    fs::write(&path, "y,x\n0,4\n").unwrap();
    run.until(|run| run.column("x") == "1 22 3 4");

    fs::write(&path, "0,5\n0,6\n0,7\n").unwrap();
    run.until(|run| run.column("x") == "1 22 3 4 5 6 7");
    run.complains(&[]);
    assert!(!run.out.ended);
}
