//! The compact forms in which columns are decoded, filtered and cached.
//!
//! A column may be a dictionary with unsigned keys, and integers and decimals may be narrower than
//! their SQL type. `conform` gives the plain form.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, PrimitiveArray, UInt32Array};
use arrow::compute::{cast, concat, sort_to_indices, take};
use arrow::datatypes::{
    ArrowDictionaryKeyType, ArrowNativeType, ArrowPrimitiveType, DataType, Decimal32Type,
    Decimal64Type, Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type,
};
use arrow::error::{ArrowError, Result};

/// Text is made a dictionary only if this many of its first rows show some repetition.
const SAMPLE_ROWS: usize = 8192;

/// Like `DictionaryArray::try_new`, but several times faster. Keys under a NULL must be in range too.
pub(crate) fn dictionary<K: ArrowDictionaryKeyType<Native: Ord>>(
    keys: PrimitiveArray<K>,
    values: ArrayRef,
) -> Result<ArrayRef> {
    if !keys.is_empty()
        && !K::DATA_TYPE.is_unsigned_integer()
            | (greatest(keys.values()).as_usize() >= values.len())
    {
        return Err(ArrowError::InvalidArgumentError(
            "a key lies outside its dictionary".into(),
        ));
    }
    #[allow(unsafe_code, reason = "the safe constructor tests one key at a time")]
    // SAFETY: the keys are unsigned, and the greatest is below the number of values.
    Ok(Arc::new(unsafe {
        DictionaryArray::new_unchecked(keys, values)
    }))
}

#[multiversion::multiversion(targets("x86_64+avx2"))]
fn greatest<T: Copy + Default + Ord>(values: &[T]) -> T {
    values
        .iter()
        .fold(T::default(), |greatest, value| greatest.max(*value))
}

/// A dictionary's values row by row; any other array as it is.
pub(crate) fn unpacked(array: &ArrayRef) -> Result<ArrayRef> {
    match array.as_any_dictionary_opt() {
        Some(dictionary) => take(dictionary.values(), dictionary.keys(), None),
        None => Ok(array.clone()),
    }
}

/// Consecutive pieces of one chunk as one array, a dictionary if they all are.
pub(crate) fn joined(mut pieces: Vec<ArrayRef>) -> Result<ArrayRef> {
    if let [_] = pieces[..] {
        return Ok(pieces.remove(0));
    }
    let dictionaries: Option<Vec<_>> = pieces
        .iter()
        .map(|piece| piece.as_dictionary_opt::<UInt32Type>())
        .collect();
    if let Some(dictionaries @ [first, ..]) = dictionaries.as_deref() {
        let keys = concat(
            &dictionaries
                .iter()
                .map(|piece| piece.keys() as &dyn Array)
                .collect::<Vec<_>>(),
        )?;
        return dictionary(
            keys.as_primitive::<UInt32Type>().clone(),
            first.values().clone(),
        );
    }
    let plain = pieces.iter().map(unpacked).collect::<Result<Vec<_>>>()?;
    concat(&plain.iter().map(AsRef::as_ref).collect::<Vec<_>>())
}

/// The keys of a dictionary, as 32 bits.
pub(crate) fn wide_keys(array: &ArrayRef) -> Option<UInt32Array> {
    let keys = array.as_any_dictionary_opt()?.keys();
    Some(match keys.data_type() {
        DataType::UInt8 => keys.as_primitive::<UInt8Type>().unary(u32::from),
        DataType::UInt16 => keys.as_primitive::<UInt16Type>().unary(u32::from),
        _ => keys.as_primitive_opt()?.clone(),
    })
}

/// The smallest form of a decoded chunk that still filters quickly. It shares no buffer with the file.
pub(crate) fn for_cache(array: &ArrayRef) -> Result<ArrayRef> {
    let Some(encoded) = array.as_dictionary_opt::<UInt32Type>() else {
        return match array.data_type() {
            DataType::Utf8View => text_for_cache(array),
            _ => Ok(narrowed(own_buffers(array))),
        };
    };
    let (keys, values) = (encoded.keys(), own_buffers(encoded.values()));
    if !values.data_type().is_primitive() {
        return with_narrow_keys(keys, values);
    }
    if values.len() > (keys.len() / 4).min(1 << 16) {
        return Ok(narrowed(unpacked(array)?));
    }
    // In a sorted dictionary a range of values is a range of keys.
    let order = sort_to_indices(&values, None, None)?;
    let mut ranks = vec![0; order.len()];
    for (rank, key) in (0..).zip(order.values()) {
        ranks[*key as usize] = rank;
    }
    with_narrow_keys(
        &keys.unary(|key| ranks[key as usize]),
        take(&values, &order, None)?,
    )
}

/// Writers give up on a dictionary that outgrows a page, though the text may still repeat a lot.
fn text_for_cache(text: &ArrayRef) -> Result<ArrayRef> {
    let as_dictionary = DataType::Dictionary(Box::new(DataType::UInt32), Box::new(DataType::Utf8));
    let encode = |rows: usize, most_percent: usize| {
        let encoded = cast(&text.slice(0, rows), &as_dictionary).ok()?;
        let distinct = encoded.as_any_dictionary().values().len();
        (distinct > 0 && distinct * 100 <= rows * most_percent).then_some(encoded)
    };
    let fits_offsets = text.as_string_view().total_buffer_bytes_used() < 1 << 30;
    let sampled = fits_offsets
        .then(|| encode(text.len().min(SAMPLE_ROWS), 95))
        .flatten();
    let Some(encoded) = sampled.and_then(|_| encode(text.len(), 70)) else {
        return Ok(own_buffers(text));
    };
    let encoded = encoded.as_dictionary::<UInt32Type>();
    with_narrow_keys(
        encoded.keys(),
        own_buffers(&cast(encoded.values(), &DataType::Utf8View)?),
    )
}

fn own_buffers(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => array.clone(),
    }
}

fn with_narrow_keys(keys: &UInt32Array, values: ArrayRef) -> Result<ArrayRef> {
    match values.len() {
        ..=0x100 => dictionary(keys.unary::<_, UInt8Type>(|key| key as u8), values),
        0x101..=0x10000 => dictionary(keys.unary::<_, UInt16Type>(|key| key as u16), values),
        _ => dictionary(keys.clone(), values),
    }
}

fn narrowed(array: ArrayRef) -> ArrayRef {
    fn halved<Wide, Narrow>(array: &ArrayRef, data_type: DataType) -> Option<ArrayRef>
    where
        Wide: ArrowPrimitiveType<Native = i64>,
        Narrow: ArrowPrimitiveType<Native = i32>,
    {
        let wide = array.as_primitive::<Wide>();
        let fits = wide.values().iter().fold(true, |fits, value| {
            fits & (i64::from(*value as i32) == *value)
        });
        fits.then(|| {
            Arc::new(
                wide.unary::<_, Narrow>(|value| value as i32)
                    .with_data_type(data_type),
            ) as _
        })
    }
    let narrow = match array.data_type() {
        DataType::Int64 => halved::<Int64Type, Int32Type>(&array, DataType::Int32),
        DataType::Decimal64(_, scale) => {
            halved::<Decimal64Type, Decimal32Type>(&array, DataType::Decimal32(9, *scale))
        }
        _ => None,
    };
    narrow.unwrap_or(array)
}
