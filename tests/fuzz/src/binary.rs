//! Cairn's own binary formats.

use cairn_core::node::Parcel;
use cairn_proto::codec::{self, Decoder};
use cairn_proto::wire;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use crate::block::{self, Block};
use crate::events::Steps;
use crate::file::Trace;
use crate::{Seeds, checkout, contents, read, sample, spool};

/// A link's frames after its first.
pub fn frames(mut bytes: &[u8]) -> bool {
    let (mut decoder, mut any) = (Decoder::default(), false);
    while let Ok(wire::Forward { parcel: Some(parcel) }) = wire::Forward::decode_length_delimited(&mut bytes) {
        let Ok(parcel) = Parcel::decode(parcel, &mut decoder) else { break };
        parcel.batches.iter().for_each(read);
        any = true;
    }
    any
}

pub fn links() -> Seeds {
    let own = wire::Parcel { batches: codec::pack([&sample(), &sample()]), ..Default::default() };
    let after_hello = |bytes: Vec<u8>| {
        let mut rest = &bytes[..];
        wire::Hello::decode_length_delimited(&mut rest).ok().map(|_| rest.to_vec())
    };
    let released = contents(&checkout().join("tests/formats"), "/frames").into_iter().filter_map(after_hello);
    released.chain([wire::Forward { parcel: Some(own) }.encode_length_delimited_to_vec()]).collect()
}

pub fn spool(bytes: &[u8]) -> bool {
    _ = spool::newer_version(bytes);
    !spool::scan(bytes).0.is_empty()
}

pub fn spools() -> Seeds {
    contents(&checkout().join("tests/formats"), ".spool")
}

/// The checksum is made to fit, or nothing behind it would be reached.
pub fn block(bytes: &[u8]) -> bool {
    let sealed = [bytes, &xxh3_64(bytes).to_le_bytes()].concat();
    Block::open(sample().schema(), &sealed).and_then(|block| block.whole()).inspect(read).is_some()
}

pub fn blocks() -> Seeds {
    let batch = sample();
    let encoded = block::encode(&Vec::from_iter(block::rows(&batch)), None).expect("it needs no compressor").data;
    vec![encoded[..encoded.len() - 8].into()]
}

pub fn trace(bytes: &[u8]) -> bool {
    let file = tempfile::NamedTempFile::new().and_then(|file| std::fs::write(&file, bytes).map(|()| file));
    let file = file.expect("a temporary file can be written");
    let Ok(trace) = Trace::open(file.path().into()) else { return false };
    for (_, step) in (0..100_000).zip(Steps::new(&trace, trace.files().0.len())) {
        std::hint::black_box(step);
    }
    true
}

pub fn traces() -> Seeds {
    contents(&checkout().join("tests/trace"), ".trace")
}
