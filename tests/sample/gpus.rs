//! `nvidia_smi` on captured and written output, and `amdgpu` on a tree written from the kernel's documentation.

use std::path::Path;

use serde_json::Value;

use crate::captured::Page;
use crate::harness::captured;
use crate::{Ran, pick, run, tree};

fn smi(stream: &str, output: &str) -> Ran {
    let dir = tree(&[("output", output)]);
    run(&format!("nvidia_smi{stream} --json --set path={}/output", dir.path().display()), &[] as &[&Path])
}

fn xml(gpu: &str) -> String {
    format!("<?xml version=\"1.0\" ?>\n<nvidia_smi_log><gpu><uuid>GPU-aa</uuid>\n{gpu}\n</gpu></nvidia_smi_log>")
}

#[test]
fn a_placeholder_is_null_and_the_rest_of_the_gpu_is_read() {
    let table = "uuid, utilization.gpu [%], memory.used [MiB], power.draw [W], temperature.gpu\n\
        GPU-aa, [N/A], [Insufficient Permissions], 88.50 W, 41\nGPU-bb, 60 %, 1024 MiB, [Not Supported], 55\n\
        GPU-cc, 4294967295 %, [Requested functionality has been deprecated], -5 W, N/A\n\
        GPU-dd, [GPU is lost], [GPU is lost], [GPU is lost], [GPU is lost]\n";
    assert_eq!(
        pick(&smi("", table).clean(), "uuid,utilization,memory_used,power,temperature,lost,gpus"),
        "GPU-aa,null,null,88.5,41,false,3 GPU-bb,60,1073741824,null,55,false,3 GPU-cc,null,null,null,null,false,3 \
         GPU-dd,null,null,null,null,true,3"
    );
    smi("", "uuid, power.draw [W]\nGPU-aa\n").complained(1, "line 2 does not have 2 values");
    smi("", "uuid, memory.used\nGPU-aa, 2 pages\n").complained(1, "gives `2 pages` for the memory_used of GPU-aa");
    smi("", "uuid, index\n---, ---\n").complained(1, "a GPU with no UUID");
    smi("", "uuid\nGPU-aa\nGPU-aa\n").complained(1, "lists GPU-aa twice");
    smi("", "No devices were found\n").complained(1, "`No devices were found` is neither XML nor a table");
    smi("", &xml("")[..60]).complained(1, "not whole XML");
    smi("", &xml(&"<a>".repeat(100_000))).complained(1, "nests too deeply");
}

#[test]
fn fields_that_drivers_have_renamed_keep_one_name() {
    for (readings, wanted) in [
        ("<power_readings><power_draw>70.00 W</power_draw></power_readings>", "70,null"),
        (
            "<gpu_power_readings><power_draw>70.00 W</power_draw></gpu_power_readings>\
             <module_power_readings><power_draw>N/A</power_draw></module_power_readings>",
            "70,null",
        ),
        (
            "<gpu_power_readings><average_power_draw>68.00 W</average_power_draw>\
             <instant_power_draw>70.00 W</instant_power_draw></gpu_power_readings>",
            "70,68",
        ),
    ] {
        assert_eq!(pick(&smi("", &xml(readings)).clean(), "power,power_average"), wanted);
    }
    for word in ["throttle", "event"] {
        let table = format!("uuid, clocks_{word}_reasons.sw_power_cap\nGPU-aa, Not Active\nGPU-bb, Active");
        assert_eq!(pick(&smi("", &table).clean(), "throttle_power_cap,throttle_idle"), "false,null true,null");
    }
    for (counts, wanted) in [
        ("<single_bit><total>3</total></single_bit><double_bit><total>1</total></double_bit>", "3,1"),
        (
            "<sram_correctable>1</sram_correctable><sram_uncorrectable_parity>2</sram_uncorrectable_parity>\
             <sram_uncorrectable_secded>4</sram_uncorrectable_secded><dram_correctable>8</dram_correctable>\
             <dram_uncorrectable>16</dram_uncorrectable>",
            "9,22",
        ),
        ("<sram_correctable>N/A</sram_correctable>", "null,null"),
    ] {
        let gpu = xml(&format!("<ecc_errors><volatile>{counts}</volatile></ecc_errors>"));
        assert_eq!(pick(&smi("", &gpu).clean(), "ecc_corrected,ecc_uncorrected"), wanted);
    }
}

#[test]
fn a_process_with_an_odd_name_blinds_nothing() {
    let process = "<processes><process_info><pid>7</pid>\n<process_name>a & <b>\x01, c</process_name>\n</process_info></processes>";
    assert_eq!(pick(&smi(".procs", &xml(process)).clean(), "uuid,pid,name"), "GPU-aa,7,a & <b>\u{fffd}, c");
    let table = "gpu_uuid, pid, used_gpu_memory [MiB], process_name\nGPU-aa, 7, 1 MiB, a, b\n";
    assert_eq!(pick(&smi(".procs", table).clean(), "memory_used,name"), "1048576,a, b");
}

#[test]
fn a_column_that_an_old_driver_refuses_is_left_out() {
    let tool = "#!/bin/sh\ncase $1 in\n\
        *power.draw.instant*) echo 'Field \"power.draw.instant\" is not a valid field to query.'; exit 2 ;;\n\
        --query-gpu=uuid,*power.draw,*) printf 'uuid, power.draw [W]\\nGPU-aa, 70.00 W\\n' ;;\n*) echo gpu_uuid, pid ;;\nesac";
    let dir = tree(&[("tool", tool)]);
    let shell = "install tool nvidia-smi && PATH=$PWD \"$0\" sample nvidia_smi --set format=csv --json";
    let output = std::process::Command::new("sh")
        .args(["-c", shell, env!("CARGO_BIN_EXE_cairn")])
        .current_dir(&dir)
        .output()
        .unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["power"], 70.0, "{output:?}");
}

/// The number that starts the first element with one of these names, after `section`.
fn element(text: &str, section: &str, names: &[&str]) -> Option<f64> {
    let after = text.rsplit_once("</mig_devices>").map_or(text, |(_, after)| after).split_once(section)?.1;
    names.iter().find_map(|name| after.split_once(&format!("<{name}>"))?.1.split([' ', '<']).next()?.parse().ok())
}

#[test]
fn every_captured_document_is_read() {
    let Some(data) = captured() else { return };
    let files: Vec<_> =
        std::fs::read_dir(data.join("telegraf/nvidia_smi")).unwrap().map(|file| file.unwrap().path()).collect();
    assert_eq!(files.len(), 9);
    for file in files {
        let text = std::fs::read_to_string(&file).unwrap();
        let [gpu] = &smi("", &text).clean()[..] else { panic!("{file:?}") };
        for (field, section, names, units) in [
            ("utilization", "<utilization>", &["gpu_util"][..], 1.0),
            ("memory_used", "<fb_memory_usage>", &["used"], 1048576.0),
            ("power", "power_readings>", &["instant_power_draw", "power_draw"], 1.0),
            ("temperature", "<temperature>", &["gpu_temp"], 1.0),
            ("sm_clock", "<clocks>", &["sm_clock"], 1.0),
            ("pcie_rx", "<pci>", &["rx_util"], 1024.0),
        ] {
            assert_eq!(
                gpu[field].as_f64(),
                element(&text, section, names).map(|value| value * units),
                "{field} in {file:?}"
            );
        }
        assert_eq!(gpu["throttle_idle"].is_boolean(), text.contains("reason_gpu_idle"), "{file:?}");
        assert_eq!(smi(".procs", &text).records().len(), text.matches("<process_info>").count(), "{file:?}");
        assert_eq!(smi(".mig", &text).records().len(), text.matches("<mig_device>").count(), "{file:?}");
    }
    let a100 = std::fs::read_to_string(data.join("telegraf/nvidia_smi/a100-sxm4-v12.xml")).unwrap();
    assert_eq!(
        pick(&smi(".info", &a100).clean(), "driver,pci,minor,power_limit,max_sm_clock,compute_mode,mig"),
        "535.54.03,0000:01:00.0,1,500,1410,default,true"
    );
    assert_eq!(pick(&smi(".mig", &a100).clean()[..1], "gpu_instance,multiprocessors,memory_used"), "3,14,12582912");
}

/// The tables in a capture whose heading starts so.
fn tables(text: &str, heading: &str) -> Vec<String> {
    let table = |(at, _): (usize, _)| {
        text[at..].lines().take_while(|line| !line.trim().is_empty()).map(|line| format!("{line}\n")).collect()
    };
    text.match_indices(heading).map(table).collect()
}

/// The captures' other sections are text for people, which the spy never asks for.
#[test]
fn every_captured_table_agrees_with_the_exporter_that_it_was_captured_for() {
    let Some(data) = captured() else { return };
    let (top, mut compared) = (data.join("nvidia_gpu_exporter"), 0);
    let files = |dir| std::fs::read_dir(top.join(dir)).unwrap().map(|file| file.unwrap().path());
    for file in files("captures") {
        let text = std::fs::read_to_string(&file).unwrap();
        let processes = tables(&text, "timestamp, gpu_name, gpu_bus_id, gpu_serial, gpu_uuid, pid, process_name");
        for ((table, processes), state) in
            tables(&text, "timestamp, driver_version").iter().zip(processes).zip(["idle", "load"])
        {
            let name = file.file_stem().unwrap().to_str().unwrap();
            let page = Page::of(&top.join(format!("expected/{name}__{state}.metrics")), "nvidia_smi_");
            let (gpu, info) = (&smi("", table).clean()[0], &smi(".info", table).clean()[0]);
            let uuid = format!("uuid=\"{}\"", &gpu["uuid"].as_str().unwrap()[4..]);
            let pairs = "utilization=utilization_gpu_ratio memory_utilization=utilization_memory_ratio memory_used=memory_used_bytes \
                memory_total=memory_total_bytes power=power_draw_instant_watts power_average=power_draw_average_watts \
                power_limit=enforced_power_limit_watts temperature=temperature_gpu memory_temperature=temperature_memory pstate=pstate \
                graphics_clock=clocks_current_graphics_clock_hz sm_clock=clocks_current_sm_clock_hz memory_clock=clocks_current_memory_clock_hz \
                throttle_idle=clocks_event_reasons_gpu_idle throttle_power_cap=clocks_event_reasons_sw_power_cap \
                throttle_hw_thermal=clocks_event_reasons_hw_thermal_slowdown ecc_corrected=ecc_errors_corrected_volatile_total \
                ecc_uncorrected=ecc_errors_uncorrected_volatile_total pcie_generation=pcie_link_gen_current pcie_width=pcie_link_width_current \
                max_sm_clock=clocks_max_sm_clock_hz max_memory_clock=clocks_max_memory_clock_hz";
            for (field, metric) in pairs.split(' ').filter_map(|pair| pair.split_once('=')) {
                let units = [("ratio", 100.0), ("hz", 1e-6)]
                    .into_iter()
                    .find(|(unit, _)| metric.ends_with(unit))
                    .map_or(1.0, |it| it.1);
                compared += page.agree(
                    if field.starts_with("max") { info } else { gpu },
                    field,
                    &format!("{metric}{{{uuid}}}"),
                    units,
                );
            }
            let processes = smi(".procs", &processes).records();
            assert_eq!(processes.len() as f64, page.0[&format!("compute_apps{{{uuid}}}")]);
            for it in processes {
                let metric = format!(
                    "compute_app_used_memory_bytes{{pid=\"{}\",process_name={},{uuid}}}",
                    it["pid"], it["name"]
                );
                compared += page.agree(&it, "memory_used", &metric, 1.0);
            }
        }
    }
    assert!(compared > 200, "only {compared} values were compared");
    // These have no expected output.
    let mut old = Vec::new();
    for text in files("old").map(|file| std::fs::read_to_string(file).unwrap()) {
        let table = tables(&text, "timestamp, driver_version").remove(0);
        assert!(
            ["power", "memory_used", "sm_clock", "throttle_idle"]
                .iter()
                .all(|field| !smi("", &table).clean()[0][field].is_null())
        );
        old.push(pick(&smi(".info", &table).clean(), "driver"));
    }
    old.sort();
    assert_eq!(old, ["465.27", "466.63", "471.11"]);
}

#[test]
fn an_amd_card_has_the_same_fields_and_one_that_vanishes_is_lost() {
    let card = "vendor=0x1002|uevent=DRIVER=amdgpu\nPCI_SLOT_NAME=0000:c1:00.0|unique_id=9f1e|product_name=Simulated|gpu_busy_percent=97|\
        mem_busy_percent=65535|mem_info_vram_used=1024|mem_info_vram_total=4096|current_link_speed=16.0 GT/s PCIe|current_link_width=16|\
        ras/umc_err_count=ue: 1\nce: 5|pp_dpm_sclk=0: 500Mhz\n1: 1700Mhz *|hwmon/hwmon4/power1_average=412000000|\
        hwmon/hwmon4/power1_cap=560000000|hwmon/hwmon4/temp2_input=61500|hwmon/hwmon4/temp3_input=55000|\
        hwmon/hwmon4/freq1_input=1700000000|hwmon/hwmon4/freq2_input=1600000000";
    let files = card.split('|').filter_map(|file| file.split_once('='));
    let mut files: Vec<_> = files.map(|(name, text)| (format!("sys/class/drm/card10/device/{name}"), text)).collect();
    let others = [("card0", "0x1a03"), ("card2", "0x1002"), ("card2-DP-1", "0x1002")];
    let others = others.map(|(card, vendor)| (format!("sys/class/drm/{card}/device/vendor"), vendor));
    files.extend(others.clone());
    let roots = [tree(&files), tree(&others)];
    let gpus = run("amdgpu --json", &roots).clean();
    assert_eq!(pick(&gpus, "uuid,lost,gpus"), "card2,false,2 GPU-9f1e,false,2 card2,false,1 GPU-9f1e,true,1");
    assert_eq!(
        pick(
            &gpus[1..2],
            "utilization,memory_utilization,memory_used,power,power_limit,temperature,memory_temperature,sm_clock,memory_clock,ecc_corrected,ecc_uncorrected,pcie_generation,energy"
        ),
        "97,null,1024,412,560,61.5,55,1700,1600,5,1,4,null"
    );
    assert_eq!(
        pick(&run("amdgpu.info --json", &roots[..1]).clean()[1..], "vendor,model,pci,minor,max_graphics_clock"),
        "amd,Simulated,0000:c1:00.0,10,1700"
    );
    assert_eq!(pick(&run("amdgpu.events --json", &roots).clean(), "uuid,what"), "GPU-9f1e,lost");

    let fields = |kind: &str| {
        let kind = cairn::registry().spies().iter().find(|it| it.about.name == kind).copied().unwrap();
        let outline = kind.configure("gpu", &Default::default(), &mut Vec::new()).unwrap().outline;
        (outline.shape, outline.info, outline.more)
    };
    assert!(fields("nvml") == fields("nvidia_smi") && fields("nvml") == fields("amdgpu"));
}

#[test]
fn an_amd_card_that_gives_no_id_for_a_while_is_still_one_card() {
    let card = |id| {
        let files = [("vendor", "0x1002"), ("uevent", "PCI_SLOT_NAME=0000:c1:00.0"), ("unique_id", id)];
        tree(&files.map(|(name, text)| (format!("sys/class/drm/card1/device/{name}"), text)))
    };
    assert_eq!(
        pick(&run("amdgpu --json", &["", "9f1e", "", "9f1e"].map(card)).clean(), "uuid,lost"),
        "0000:c1:00.0,false GPU-9f1e,false GPU-9f1e,false GPU-9f1e,false"
    );
}

#[test]
fn a_gpu_that_the_tool_no_longer_names_or_lists_is_lost_once() {
    let tool = "#!/bin/sh\necho >>runs\ncase $(($(wc -l <runs))) in\n\
        1) printf 'uuid, index\\nGPU-aa, 0\\nGPU-bb, 1\\n' ;;\n\
        2) printf 'uuid, index\\nGPU-aa, 0\\n[GPU is lost], 1\\n' ;;\n\
        *) echo No devices were found; exit 6 ;;\nesac";
    let dir = tree(&[("tool", tool)]);
    let shell = "install tool nvidia-smi && PATH=$PWD:$PATH \"$0\" sample nvidia_smi --count 3 --every 10ms --json";
    let mut command = std::process::Command::new("sh");
    let ran = Ran::of(command.args(["-c", shell, env!("CARGO_BIN_EXE_cairn")]).current_dir(&dir).output().unwrap());
    assert_eq!(
        pick(&ran.clean(), "uuid,lost,gpus"),
        "GPU-aa,false,2 GPU-bb,false,2 GPU-aa,false,1 GPU-bb,true,1 GPU-aa,true,0 GPU-bb,true,0"
    );
}
