//! The `infiniband` spy.

use tempfile::TempDir;

use crate::captured::Page;
use crate::harness::captured;
use crate::{pick, run, tree};

fn port(files: &[(&str, &str)]) -> TempDir {
    tree(
        &files
            .iter()
            .map(|(name, text)| (format!("sys/class/infiniband/mlx5_0/ports/1/{name}"), text))
            .collect::<Vec<_>>(),
    )
}

#[test]
fn data_is_counted_in_four_bytes_whatever_the_width_of_the_link() {
    let roots = ["1000000", "251000000"]
        .map(|words| port(&[("rate", "100 Gb/sec (2X HDR)\n"), ("counters/port_xmit_data", words)]));
    assert_eq!(
        pick(&run("infiniband --rate --json", &roots).clean(), "tx_bytes,rx_bytes,speed"),
        "1000000000,null,12500000000"
    );
    let down = port(&[("rate", "10 Gb/sec (4X SDR)"), ("state", "1: DOWN\n"), ("phys_state", "3: Disabled\n")]);
    assert_eq!(pick(&run("infiniband --json", &[down]).clean(), "state,physical_state,speed"), "down,disabled,null");
}

#[test]
fn a_counter_that_is_full_is_unknown_and_a_fall_is_a_reset() {
    let roots = ["4294967000", "4294967295", "4294967295", "40"].map(|wait| {
        port(&[
            ("counters/port_xmit_wait", wait),
            ("counters/port_xmit_data", "4294967295"),
            ("counters_ext/port_xmit_data_64", "9000000000"),
            ("counters/port_rcv_data", "4294967295"),
            ("counters/link_downed", "255"),
        ])
    });
    assert_eq!(
        pick(&run("infiniband --rate --json", &roots).clean(), "tx_wait,link_downs,tx_bytes"),
        "295,null,0 null,null,0 null,null,0"
    );
    assert_eq!(
        pick(&run("infiniband --json", &roots[1..2]).clean(), "tx_bytes,rx_bytes,full"),
        "36000000000,null,rx_bytes,tx_wait,link_downs"
    );
}

#[test]
fn words_in_a_counter_are_null_and_the_other_ports_are_read() {
    let file = |device| format!("sys/class/infiniband/{device}/ports/1/counters/port_rcv_data");
    let root = tree(&[(file("iw0"), "N/A (no PMA)\n"), (file("mlx5_0"), "25\n")]);
    assert_eq!(pick(&run("infiniband --json", &[root]).clean(), "device,rx_bytes"), "iw0,null mlx5_0,100");
    let ran = run("infiniband --json", &[tree(&[(file("a"), "-1"), (file("b"), "18446744073709551615")])]);
    ran.complained(1, "port_rcv_data holds `-1`");
    assert_eq!(pick(&ran.records(), "rx_bytes"), "null null");
    let ones = "18446744073709551615";
    let odd = port(&[
        ("counters/port_rcv_packets", ones),
        ("counters/link_downed", "256"),
        ("hw_counters/out_of_buffer", ones),
    ]);
    assert_eq!(
        pick(&run("infiniband --json", &[odd]).clean(), "rx_packets,link_downs,out_of_buffer"),
        "null,null,null"
    );
}

#[test]
fn captured_ports_agree_with_node_exporter() {
    let Some(data) = captured() else { return };
    let (root, mut compared) = (data.join("node_exporter"), 0);
    let page = Page::of(&root.join("e2e-output.txt"), "node_infiniband_");
    for port in run("infiniband --json", &[&root]).clean() {
        // It reports `counters` and `counters_ext` side by side, and calls the latter `legacy`. The spy takes that one,
        // which cannot be full. In this edited tree its packet counts are zero, and the others are not.
        let pairs = "rx_bytes=legacy_data_received_bytes tx_bytes=legacy_data_transmitted_bytes rx_packets=legacy_packets_received \
            tx_packets=legacy_packets_transmitted rx_multicast=legacy_multicast_packets_received tx_wait=port_transmit_wait \
            link_downs=link_downed link_recoveries=link_error_recovery rx_errors=port_errors_received \
            tx_discards=port_discards_transmitted rx_constraint_errors=port_constraint_errors_received";
        let labels = format!("{{device={},port=\"{}\"}}", port["device"], port["port"]);
        for (field, metric) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
            compared += page.agree(&port, field, &format!("{metric}_total{labels}"), 1.0);
        }
        compared += page.agree(&port, "speed", &format!("rate_bytes_per_second{labels}"), 1.0);
    }
    assert!(compared > 20, "only {compared} values were compared");
    let root = [data.join("procfs/fixtures")];
    assert_eq!(
        pick(&run("infiniband --json", &root).clean(), "device,port,tx_bytes,tx_wait,local_ack_timeout_err"),
        "hfi1_0,1,1094233306172,0,null mlx4_0,1,106036453180,3599,null mlx4_0,2,106161427560,3846,null mlx5_0,1,11523046035392,0,131"
    );
    assert_eq!(
        pick(&run("infiniband.info --json", &root).clean()[3..], "guid,model,link_layer"),
        "0a7f:bc12:45ef:d23b,MT4118,InfiniBand"
    );
}
