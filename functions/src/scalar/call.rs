//! What a kernel is given: the arguments of one batch, and ways to build a result row by row.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, BooleanArray, ListArray, PrimitiveArray,
    StringViewArray, StringViewBuilder, UInt32Array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options, nullif, take};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF};

use super::Session;

/// A cast that fails, rather than give NULL, on a value that does not fit.
pub(crate) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    Ok(match array.data_type() {
        from if from == to => array.clone(),
        DataType::Null => new_null_array(to, array.len()),
        DataType::Utf8 | DataType::LargeUtf8 if *to == DataType::BinaryView => {
            convert(&convert(array, &DataType::Utf8View)?, to)?
        }
        _ => cast_with_options(&crate::across_clocks(array, to)?, to, &options)?,
    })
}

pub(crate) struct Call<'a> {
    pub name: &'static str,
    pub session: &'a Session,
    /// One if every argument is a constant.
    pub rows: usize,
    original: &'a ScalarFunctionArgs,
    /// A constant is an array of one value.
    args: Vec<ArrayRef>,
}

/// An argument that is read by row, whether or not it is a constant.
#[derive(Clone, Copy)]
pub(crate) struct Column<'a, A> {
    array: &'a A,
    /// Zero for a constant.
    row_mask: usize,
}

impl<'a> Column<'a, StringViewArray> {
    #[inline]
    pub fn at(&self, row: usize) -> &'a str {
        self.array.value(row & self.row_mask)
    }

    pub fn get(&self, row: usize) -> Option<&'a str> {
        self.array
            .is_valid(row & self.row_mask)
            .then(|| self.at(row))
    }
}

impl<T: ArrowPrimitiveType> Column<'_, PrimitiveArray<T>> {
    #[inline]
    pub fn at(&self, row: usize) -> T::Native {
        self.array.value(row & self.row_mask)
    }
}

impl<'a> Call<'a> {
    pub(super) fn new(
        name: &'static str,
        session: &'a Session,
        original: &'a ScalarFunctionArgs,
        types: &[DataType],
    ) -> Result<Self> {
        let args = (original.args.iter().zip(types)).map(|(arg, to)| match arg {
            ColumnarValue::Array(array) => convert(array, to),
            ColumnarValue::Scalar(value) => convert(&value.to_array()?, to),
        });
        let rows = original.args.iter().find_map(|arg| match arg {
            ColumnarValue::Array(array) => Some(array.len()),
            ColumnarValue::Scalar(_) => None,
        });
        Ok(Self {
            name,
            session,
            rows: rows.unwrap_or(1),
            original,
            args: args.collect::<Result<_>>()?,
        })
    }

    pub(super) fn is_constant(&self) -> bool {
        (0..self.arity()).all(|position| self.is_constant_at(position))
    }

    pub fn is_constant_at(&self, position: usize) -> bool {
        matches!(self.original.args[position], ColumnarValue::Scalar(_))
    }

    pub fn arity(&self) -> usize {
        self.args.len()
    }

    pub fn data_type(&self, position: usize) -> &DataType {
        self.args[position].data_type()
    }

    /// The argument as the plan has it, before conversion.
    pub fn field(&self, position: usize) -> &FieldRef {
        &self.original.arg_fields[position]
    }

    pub fn options(&self) -> &ConfigOptions {
        &self.original.config_options
    }

    pub fn return_type(&self) -> &DataType {
        self.original.return_type()
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> DataFusionError {
        DataFusionError::Execution(format!("{}: {cause}", self.name))
    }

    /// The argument, with a value for every row.
    pub fn array(&self, position: usize) -> Result<ArrayRef> {
        let array = &self.args[position];
        Ok(match array.len() == self.rows {
            true => array.clone(),
            false => take(array, &UInt32Array::from_value(0, self.rows), None)?,
        })
    }

    /// The argument as another function takes it.
    pub fn value(&self, position: usize) -> Result<ColumnarValue> {
        self.value_from(position, self.args[position].clone())
    }

    /// As [`Self::value`], after `change`, which a constant undergoes only once.
    pub fn changed(
        &self,
        position: usize,
        change: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
    ) -> Result<ColumnarValue> {
        self.value_from(position, change(&self.args[position])?)
    }

    fn value_from(&self, position: usize, array: ArrayRef) -> Result<ColumnarValue> {
        Ok(match self.is_constant_at(position) {
            true => ScalarValue::try_from_array(&array, 0)?.into(),
            false => array.into(),
        })
    }

    pub fn values(&self) -> Result<Vec<ColumnarValue>> {
        (0..self.arity())
            .map(|position| self.value(position))
            .collect()
    }

    fn column<'s, A>(&self, position: usize, array: &'s A) -> Column<'s, A> {
        Column {
            array,
            row_mask: if self.is_constant_at(position) {
                0
            } else {
                usize::MAX
            },
        }
    }

    pub fn text(&self, position: usize) -> Column<'_, StringViewArray> {
        self.column(position, self.args[position].as_string_view())
    }

    pub fn int(&self, position: usize) -> Column<'_, PrimitiveArray<Int64Type>> {
        self.column(position, self.args[position].as_primitive())
    }

    pub fn double(&self, position: usize) -> Column<'_, PrimitiveArray<Float64Type>> {
        self.column(position, self.args[position].as_primitive())
    }

    pub fn optional_text(&self, position: usize) -> Option<Column<'_, StringViewArray>> {
        (position < self.arity()).then(|| self.text(position))
    }

    pub fn optional_int(&self, position: usize) -> Option<Column<'_, PrimitiveArray<Int64Type>>> {
        (position < self.arity()).then(|| self.int(position))
    }

    /// The rows in which one of the first `count` arguments is NULL.
    pub fn nulls_of(&self, count: usize) -> Option<NullBuffer> {
        self.args
            .iter()
            .take(count)
            .fold(None, |nulls, arg| match arg.logical_nulls() {
                Some(own) if own.null_count() == 0 => nulls,
                Some(own) if own.len() != self.rows => Some(NullBuffer::new_null(self.rows)),
                own => NullBuffer::union(nulls.as_ref(), own.as_ref()),
            })
    }

    /// Builds a result that is NULL where one of the first `count` arguments is.
    pub fn strict_in(&self, count: usize) -> Rows {
        Rows {
            count: self.rows,
            nulls: self.nulls_of(count),
        }
    }

    /// Builds a result that is NULL where any argument is.
    pub fn strict(&self) -> Rows {
        self.strict_in(self.arity())
    }

    /// Runs one of DataFusion's functions on this batch.
    pub fn delegate(&self, function: &ScalarUDF, mut args: Vec<ColumnarValue>) -> Result<ArrayRef> {
        let field = |arg: &ColumnarValue| Arc::new(Field::new("", arg.data_type(), true));
        let arg_fields = fields_with_udf(&args.iter().map(field).collect::<Vec<_>>(), function)?;
        for (arg, field) in args.iter_mut().zip(&arg_fields) {
            if arg.data_type() != *field.data_type() {
                *arg = arg.cast_to(field.data_type(), None)?;
            }
        }
        let constants = args.iter().map(|arg| match arg {
            ColumnarValue::Scalar(value) => Some(value),
            ColumnarValue::Array(_) => None,
        });
        let return_field = function.return_field_from_args(ReturnFieldArgs {
            arg_fields: &arg_fields,
            scalar_arguments: &constants.collect::<Vec<_>>(),
        })?;
        let result = function.invoke_with_args(ScalarFunctionArgs {
            args,
            arg_fields,
            number_rows: self.rows,
            return_field,
            config_options: self.original.config_options.clone(),
        })?;
        result.into_array(self.rows)
    }

    /// Runs one of DataFusion's functions on the same arguments.
    pub fn forward(&self, function: &ScalarUDF) -> Result<ArrayRef> {
        self.delegate(function, self.values()?)
    }
}

/// Builds a result. The closures are called only for rows that are not already known to be NULL.
pub(crate) struct Rows {
    count: usize,
    nulls: Option<NullBuffer>,
}

impl Rows {
    #[inline]
    fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// Makes those rows NULL in a result that was computed otherwise.
    pub fn mask(self, result: ArrayRef) -> Result<ArrayRef> {
        Ok(match self.nulls {
            Some(nulls) if !result.data_type().is_null() => {
                nullif(&result, &BooleanArray::new(!nulls.inner(), None))?
            }
            _ => result,
        })
    }

    pub fn primitives<T: ArrowPrimitiveType>(
        self,
        mut value: impl FnMut(usize) -> Result<T::Native>,
    ) -> Result<ArrayRef> {
        let mut values = vec![T::Native::default(); self.count];
        for (row, slot) in values.iter_mut().enumerate() {
            if self.is_valid(row) {
                *slot = value(row)?;
            }
        }
        Ok(Arc::new(PrimitiveArray::<T>::new(
            values.into(),
            self.nulls,
        )))
    }

    pub fn optional<A: Array + FromIterator<Option<V>> + 'static, V>(
        self,
        mut value: impl FnMut(usize) -> Result<Option<V>>,
    ) -> Result<ArrayRef> {
        let values = (0..self.count).map(|row| {
            if self.is_valid(row) {
                value(row)
            } else {
                Ok(None)
            }
        });
        Ok(Arc::new(values.collect::<Result<A>>()?))
    }

    pub fn booleans(self, mut value: impl FnMut(usize) -> Result<bool>) -> Result<ArrayRef> {
        let mut failure = None;
        let values = BooleanBuffer::collect_bool(self.count, |row| {
            failure.is_none()
                && self.is_valid(row)
                && value(row).unwrap_or_else(|error| {
                    failure = Some(error);
                    false
                })
        });
        failure.map_or(Ok(Arc::new(BooleanArray::new(values, self.nulls))), Err)
    }

    /// `value` gives text that exists already.
    pub fn slices<'t>(self, mut value: impl FnMut(usize) -> Result<&'t str>) -> Result<ArrayRef> {
        let mut texts = StringViewBuilder::with_capacity(self.count);
        for row in 0..self.count {
            match self.is_valid(row) {
                true => texts.try_append_value(value(row)?)?,
                false => texts.append_null(),
            }
        }
        Ok(Arc::new(texts.finish()))
    }

    pub fn texts(
        self,
        mut write: impl FnMut(usize, &mut String) -> Result<()>,
    ) -> Result<ArrayRef> {
        self.optional_texts(|row, text| write(row, text).map(|()| true))
    }

    /// `write` returns false for NULL.
    pub fn optional_texts(
        self,
        mut write: impl FnMut(usize, &mut String) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let (mut texts, mut text) = (StringViewBuilder::with_capacity(self.count), String::new());
        for row in 0..self.count {
            text.clear();
            match self.is_valid(row) && write(row, &mut text)? {
                true => texts.try_append_value(&text)?,
                false => texts.append_null(),
            }
        }
        Ok(Arc::new(texts.finish()))
    }

    /// `append` adds a row's elements, or returns false for NULL.
    pub fn text_lists(
        self,
        mut append: impl FnMut(usize, &mut StringViewBuilder) -> Result<bool>,
    ) -> Result<ArrayRef> {
        let (mut items, mut ends, mut valid) = (StringViewBuilder::new(), vec![0], Vec::new());
        for row in 0..self.count {
            valid.push(self.is_valid(row) && append(row, &mut items)?);
            let too_many =
                |_| DataFusionError::Execution("lists have too many elements".to_owned());
            ends.push(i32::try_from(items.len()).map_err(too_many)?);
        }
        Ok(Arc::new(ListArray::try_new(
            Arc::new(Field::new_list_field(DataType::Utf8View, true)),
            OffsetBuffer::new(ends.into()),
            Arc::new(items.finish()),
            Some(valid.into()),
        )?))
    }
}

/// A pattern, format or path that is compiled again only when a row has a different one.
pub(crate) struct Compiled<'a, T>(Option<(&'a str, T)>);

impl<'a, T> Compiled<'a, T> {
    pub fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub fn get(
        &mut self,
        source: &'a str,
        compile: impl FnOnce(&'a str) -> Result<T>,
    ) -> Result<&mut T> {
        let is_stale = |(last, _): &mut (&str, T)| !std::ptr::eq(*last, source) && *last != source;
        self.0.take_if(is_stale);
        match &mut self.0 {
            Some((_, compiled)) => Ok(compiled),
            empty => Ok(&mut empty.insert((source, compile(source)?)).1),
        }
    }
}
