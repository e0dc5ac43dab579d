//! Compiles the `.proto` messages, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=messages");
    let files = protox::compile(["record.proto", "link.proto", "control.proto"], ["messages"])?;
    let mut config = prost_build::Config::new();
    config
        .bytes([".cairn.v1.Batch.columns"])
        .type_attribute(".cairn.v1.RouteReport", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]")
        .btree_map(["."]);
    config.compile_fds(files)?;
    Ok(())
}
