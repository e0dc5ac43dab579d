//! A table as a Parquet file, one row group at a time.

use std::io::Write;
use std::sync::Arc;

use anyhow::ensure;
use cairn_proto::text::printable;
use cairn_proto::{Scalar, Type, Value};
use cairn_runtime::client::history::Selection;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::{Type as Node, TypePtr};
use serde_json::json;

use super::target::Out;
use super::{Part, Reader, columns};

/// A row group is written when its values take this much memory.
const GROUP_BYTES: usize = 32 << 20;

/// The values of one column that are not null, and Parquet's levels, which say where they belong.
struct Chunk {
    ty: Type,
    truths: Vec<bool>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    texts: Vec<ByteArray>,
    /// 0 for null and 1 for a value. In a list, 1 is an empty list, 2 a null item and 3 an item.
    definition: Vec<i16>,
    /// For lists: 0 at the start of a row, and 1 for each further item.
    repetition: Vec<i16>,
    bytes: usize,
}

impl Chunk {
    fn new(ty: Type) -> Chunk {
        let (truths, integers, floats, texts, definition, repetition, bytes) = Default::default();
        Chunk { ty, truths, integers, floats, texts, definition, repetition, bytes }
    }

    /// The value must [fit](columns::fits).
    fn push(&mut self, value: &Value<'_>) {
        match (self.ty, value) {
            (Type::Array(_), Value::Array(items)) if !items.is_empty() => {
                for (at, item) in items.iter().enumerate() {
                    self.repetition.push((at > 0).into());
                    self.item(item, 3);
                }
            }
            (Type::Array(_), _) => {
                self.repetition.push(0);
                self.item(&Value::Null, if value.is_null() { 1 } else { 2 });
            }
            _ => self.item(value, 1),
        }
    }

    /// Adds a value at `level`, or a null one level below.
    fn item(&mut self, value: &Value<'_>, level: i16) {
        self.definition.push(level - i16::from(value.is_null()));
        self.bytes += 12;
        match self.ty.scalar() {
            _ if value.is_null() => {}
            Scalar::Bool => self.truths.extend(value.as_bool()),
            Scalar::I64 => self.integers.extend(value.as_i64()),
            Scalar::U64 => self.integers.extend(value.as_u64().map(u64::cast_signed)),
            Scalar::F64 => self.floats.extend(value.as_f64()),
            Scalar::Str => {
                let text = columns::text(value);
                self.bytes += text.len() + 2 * size_of::<ByteArray>();
                self.texts.push(text.as_ref().into());
            }
        }
    }

    fn write(self, mut column: SerializedColumnWriter<'_>) -> Result<()> {
        let (definition, repetition) =
            (Some(&self.definition[..]), Some(&self.repetition[..]).filter(|it| !it.is_empty()));
        match self.ty.scalar() {
            Scalar::Bool => column.typed::<BoolType>().write_batch(&self.truths, definition, repetition),
            Scalar::I64 | Scalar::U64 => {
                column.typed::<Int64Type>().write_batch(&self.integers, definition, repetition)
            }
            Scalar::F64 => column.typed::<DoubleType>().write_batch(&self.floats, definition, repetition),
            Scalar::Str => column.typed::<ByteArrayType>().write_batch(&self.texts, definition, repetition),
        }?;
        column.close()
    }
}

fn leaf(name: &str, physical: Physical, logical: Option<LogicalType>) -> Result<TypePtr> {
    let node = Node::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
    node.with_logical_type(logical).build().map(Arc::new)
}

fn node(name: &str, ty: Type) -> Result<TypePtr> {
    match ty {
        Type::Bool => leaf(name, Physical::BOOLEAN, None),
        Type::I64 => leaf(name, Physical::INT64, None),
        Type::U64 => leaf(name, Physical::INT64, Some(LogicalType::integer(64, false))),
        Type::F64 => leaf(name, Physical::DOUBLE, None),
        Type::Str => leaf(name, Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Type::Array(item) => {
            let items = Node::group_type_builder("list").with_repetition(Repetition::REPEATED);
            let items = items.with_fields(vec![node("element", item.into())?]).build()?;
            let list = Node::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
            list.with_logical_type(Some(LogicalType::List)).with_fields(vec![Arc::new(items)]).build().map(Arc::new)
        }
    }
}

/// The type of each column. Fields that have had several kinds of number are read once before, to find a kind that
/// holds every value exactly.
fn types(part: &Part, reader: &mut Reader) -> anyhow::Result<Vec<Type>> {
    let mut candidates: Vec<Vec<Type>> = part.table.columns.iter().map(columns::candidates).collect();
    let (mut table, mut open) = (part.table.clone(), Vec::new());
    table.columns.clear();
    for (column, types) in part.table.columns.iter().zip(&mut candidates).filter(|(_, types)| types.len() > 1) {
        table.columns.push(column.clone());
        open.push(types);
    }
    if !open.is_empty() {
        let fields = Some(table.columns.iter().map(|column| column.field.clone()).collect());
        reader.bar.inc_length(reader.history.estimate(&part.selection)?);
        reader.rows(&Part { table, selection: Selection { fields, ..part.selection.clone() } }, |_, values| {
            open.iter_mut().zip(values).for_each(|(types, value)| types.retain(|&ty| columns::fits(ty, value)));
            Ok(())
        })?;
    }
    Ok(candidates.iter().map(|types| types.first().copied().unwrap_or(Type::Str)).collect())
}

fn start(part: &Part, types: &[Type], out: Out) -> Result<SerializedFileWriter<Out>> {
    let columns = || part.table.columns.iter().zip(types);
    let time = leaf("time", Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::NANOS)));
    let nodes = [time, node("host", Type::Str)].into_iter().chain(columns().map(|(it, &ty)| node(&it.field, ty)));
    let schema = Node::group_type_builder(&part.table.name).with_fields(nodes.collect::<Result<_>>()?).build()?;
    let described = columns().map(|(column, ty)| {
        let unit = Some(&column.unit).filter(|unit| !unit.is_empty());
        (column.field.clone(), json!({ "type": ty.to_string(), "unit": unit, "role": column.role }))
    });
    let about = json!({ "stream": part.table.stream, "columns": serde_json::Map::from_iter(described) });
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_key_value_metadata(Some(vec![KeyValue::new("cairn".into(), about.to_string())]));
    SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties.build()))
}

fn write_group(file: &mut SerializedFileWriter<Out>, chunks: &mut [Chunk]) -> Result<()> {
    if chunks.iter().all(|chunk| chunk.definition.is_empty()) {
        return Ok(());
    }
    let mut group = file.next_row_group()?;
    for chunk in chunks {
        let full = std::mem::replace(chunk, Chunk::new(chunk.ty));
        group.next_column()?.map(|column| full.write(column)).transpose()?;
    }
    group.close().map(drop)
}

/// Unwraps an error of the output, so that a closed pipe is known as one.
fn cause(error: ParquetError) -> anyhow::Error {
    match error {
        ParquetError::External(inner) => {
            inner.downcast::<std::io::Error>().map_or_else(anyhow::Error::from_boxed, |error| (*error).into())
        }
        error => error.into(),
    }
}

pub fn write(part: &Part, out: Out, reader: &mut Reader) -> anyhow::Result<u64> {
    let types = types(part, reader)?;
    let mut file = start(part, &types, out).map_err(cause)?;
    let mut chunks: Vec<Chunk> = [Type::I64, Type::Str].into_iter().chain(types).map(Chunk::new).collect();
    let records = reader.rows(part, |record, values| {
        chunks[0].push(&Value::I64(record.time().0));
        chunks[1].push(&record.host().into());
        for ((chunk, value), column) in chunks[2..].iter_mut().zip(values).zip(&part.table.columns) {
            let fits = columns::fits(chunk.ty, value);
            ensure!(fits, "`{}` changed its type during the export; try again", printable(&column.field));
            chunk.push(value);
        }
        if chunks.iter().map(|chunk| chunk.bytes).sum::<usize>() >= GROUP_BYTES {
            write_group(&mut file, &mut chunks).map_err(cause)?;
        }
        Ok(())
    })?;
    write_group(&mut file, &mut chunks).and_then(|()| file.finish()).map_err(cause)?;
    file.inner_mut().flush()?;
    Ok(records)
}
