//! Compiles the `.proto` messages, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=messages");
    let files = protox::compile(["record.proto"], ["messages"])?;
    prost_build::Config::new().bytes([".cairn.v1.Batch.columns"]).compile_fds(files)?;
    Ok(())
}
