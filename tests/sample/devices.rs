//! `net` and `disk`, on made-up files.

use crate::{pick, run, sample, tree};

const HEADING: &str = "Inter-|   Receive    |  Transmit\n face |bytes    packets|bytes    packets\n";

fn interface(name: &str, bytes: u64) -> String {
    format!("{name:>6}:{bytes} 0 0 0 0 0 0 0 {} 0 0 0 0 0 0 0\n", 2 * bytes)
}

#[test]
fn diskstats_of_every_width_are_read() {
    let file = "8 0 sda 10 0 80 5 20 0 160 9 0 12 14\n\
                8 16 sdb 10 0 80 5 20 0 160 9 0 12 14 1 0 8 2\n\
                259 0 nvme0n1 10 0 80 5 20 0 160 9 0 12 14 1 0 8 2 3 4\n\
                259 1 nvme1n1 10 0 80 5 20 0 160 9 0 12 14 1 0 8 2 3 4 5 6\n";
    assert_eq!(
        pick(&sample("disk", "diskstats", &[file]).clean(), "read_bytes,write_bytes,discards,discard_bytes,flushes"),
        "40960,81920,null,null,null 40960,81920,1,4096,null 40960,81920,1,4096,3 40960,81920,1,4096,3"
    );
}

#[test]
fn a_disks_milliseconds_wrap_and_a_new_device_gives_no_rate() {
    let files = [
        "8 0 sda 0 0 0 0 100 0 800 4294967000 0 50 60\n",
        "8 0 sda 0 0 0 0 600 0 4800 704 0 550 1060\n",
        "8 0 sda 0 0 0 0 2 0 16 1 0 1 1\n",
    ];
    assert_eq!(pick(&sample("disk --rate", "diskstats", &files).clean(), "write_time,writes"), "1000,500");
}

#[test]
fn whole_disks_are_told_from_what_repeats_their_work() {
    let names = "sda sda1 sdp nvme0n1 nvme0n1p2 mmcblk0 dm-0 md127 md0p1 loop3 cciss/c0d0";
    let file: String = names.split(' ').map(|name| format!("8 0 {name} 1 0 0 0 0 0 0 0 0 0 0\n")).collect();
    assert_eq!(
        pick(&sample("disk", "diskstats", &[&file]).clean(), "kind"),
        "disk partition disk disk partition disk virtual virtual partition virtual disk"
    );
    // What `sys/` says outranks the name.
    let root = tree(&[
        ("proc/diskstats", file.as_str()),
        ("sys/class/block/sda/size", "4\n"),
        ("sys/class/block/dm-0/device/x", ""),
        ("sys/class/block/cciss!c0d0/partition", "1\n"),
    ]);
    let records = run("disk --info --json --set include=['sda','dm-?','cc*']", &[root]).clean();
    assert_eq!(pick(&records, "device,kind,size"), "sda,virtual,2048 dm-0,disk,null cciss/c0d0,partition,null");
}

#[test]
fn only_virtual_devices_that_were_never_used_are_left_out() {
    let file = "7 0 loop0 0 0 0 0 0 0 0 0 0 0 0\n7 1 loop1 1 0 8 0 0 0 0 0 0 0 0\n8 0 sda 0 0 0 0 0 0 0 0 0 0 0\n";
    for (arguments, devices) in [
        ("disk", "loop1 sda"),
        ("disk --set include=*", "loop0 loop1 sda"),
        ("disk --set exclude=loop*", "sda"),
        ("disk --set include=loop[0-9] --set exclude=*[!0]", "loop0"),
    ] {
        assert_eq!(pick(&sample(arguments, "diskstats", &[file]).clean(), "device"), devices, "{arguments}");
    }
    sample("disk --set include=^sd", "diskstats", &[file]).complained(2, "`^sd` is not a pattern");
}

#[test]
fn interfaces_have_their_kind_speed_and_mtu() {
    let file = HEADING.to_owned() + &["lo", "eth0", "bond0", "other"].map(|name| interface(name, 5)).concat();
    let root = tree(&[
        ("proc/net/dev", file.as_str()),
        ("sys/class/net/eth0/device/x", ""),
        ("sys/class/net/eth0/speed", "100000\n"),
        ("sys/class/net/eth0/mtu", "9000\n"),
        ("sys/class/net/bond0/speed", "-1\n"),
    ]);
    assert_eq!(
        pick(&run("net --info --json", &[&root, &root]).clean(), "interface,kind,speed,mtu"),
        "lo,loopback,null,null eth0,physical,12500000000,9000 bond0,virtual,null,null other,null,null,null"
    );
}

#[test]
fn a_change_of_mtu_is_reported_within_a_minute() {
    let with = |mtu| tree(&[("proc/net/dev", interface("ib0", 5)), ("sys/class/net/ib0/mtu", format!("{mtu}\n"))]);
    let records = run("net --info --json --every 1m", &[with(2044), with(2044), with(4092)]).clean();
    assert_eq!(pick(&records, "mtu"), "2044 4092");
}

#[test]
fn a_bad_interface_line_loses_no_other_and_names_the_users_path() {
    let before = [HEADING, &interface("eth0", 10_000_000_000), &interface("eth1", 0)].concat();
    let after = [HEADING, "eth1: 18446744073709551616 0\n", &interface("eth0", 10_000_000_300)].concat();
    let roots = [before, after].map(|file| tree(&[("proc/net/dev", file)]));
    let ran = run("net --rate --json", &roots);
    ran.complained(1, &format!("{}/proc/net/dev, line 3: rx_bytes is `1844", roots[1].path().display()));
    assert_eq!(pick(&ran.records(), "interface,rx_bytes,tx_bytes"), "eth0,300,600");
}

#[test]
fn thousands_of_interfaces_are_all_read() {
    let file: String = (1..=5000).map(|n| interface(&format!("veth{n}"), n)).collect();
    let records = sample("net", "net/dev", &[&file]).clean();
    assert_eq!(pick(&records[4999..], "interface,tx_bytes"), "veth5000,10000");
}
