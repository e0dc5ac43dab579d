//! Compiles the `.proto` messages, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=messages");
    let files = protox::compile(["record.proto", "link.proto", "control.proto"], ["messages"])?;
    let mut config = prost_build::Config::new();
    config.bytes([".cairn.v1.Batch.columns"]).btree_map(["."]);
    config.compile_fds(files)?;
    Ok(())
}
