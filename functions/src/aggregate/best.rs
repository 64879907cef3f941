//! `arg_max` and `arg_min`: the value in the row that has the greatest or least key.
//!
//! The key is the last column, so given one column their accumulators compute `max` and `min`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{SortOptions, nullif, take};
use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit};
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use super::one_group::OneGroup;
use crate::order::{sort_key, sort_key_type};

pub(super) fn function(name: &'static str) -> AggregateUDF {
    ArgBest {
        name,
        signature: Signature::user_defined(Volatility::Immutable),
    }
    .into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ArgBest {
    name: &'static str,
    signature: Signature,
}

impl AggregateUDFImpl for ArgBest {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        if types.len() != 2 {
            return plan_err!("{} takes a value and a key", self.name);
        }
        let plain = |data_type: &DataType| match data_type {
            DataType::Dictionary(_, values) => (**values).clone(),
            DataType::Interval(_) => DataType::Interval(IntervalUnit::MonthDayNano),
            DataType::Null => DataType::Int64,
            other => other.clone(),
        };
        Ok(types.iter().map(plain).collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |(input, name): (&FieldRef, &str)| {
            Arc::new(Field::new(
                format_state_name(args.name, name),
                input.data_type().clone(),
                true,
            ))
        };
        Ok(args
            .input_fields
            .iter()
            .zip(["value", "key"])
            .map(field)
            .collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let types = args
            .expr_fields
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        Ok(OneGroup::boxed(
            self.create_groups_accumulator(args)?,
            types,
        ))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let types: Vec<_> = args.expr_fields.iter().map(|it| it.data_type()).collect();
        let order = SortOptions {
            descending: self.name.starts_with("arg_max"),
            nulls_first: false,
        };
        let rank_type = sort_key_type(types[types.len() - 1]);
        let pairs =
            RowConverter::new(types.iter().map(|&it| SortField::new(it.clone())).collect())?;
        let nulls: Vec<_> = types.iter().map(|it| new_null_array(it, 1)).collect();
        let nulls = pairs.convert_columns(&nulls)?;
        Ok(Box::new(Winners {
            skips_null_values: !self.name.ends_with("_null"),
            ranks: RowConverter::new(vec![SortField::new_with_options(rank_type, order)])?,
            nulls: nulls.row(0).owned(),
            pairs,
            groups: Vec::new(),
            heap_bytes: 0,
        }))
    }
}

#[derive(Clone, Default)]
struct Winner {
    /// The key, in bytes that are least for the best. Empty until the group has a row.
    rank: Vec<u8>,
    /// The value and the key.
    pair: Vec<u8>,
}

impl Winner {
    fn heap_bytes(&self) -> usize {
        self.rank.capacity() + self.pair.capacity()
    }
}

struct Winners {
    skips_null_values: bool,
    ranks: RowConverter,
    pairs: RowConverter,
    /// The pair of a group that has had no row.
    nulls: OwnedRow,
    groups: Vec<Winner>,
    heap_bytes: usize,
}

impl GroupsAccumulator for Winners {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize(group_count, Winner::default());
        let values = self.convert_to_state(values, filter)?;
        let value_nulls = values[0].logical_nulls().filter(|_| self.skips_null_values);
        let keys = &values[values.len() - 1];
        let skipped = NullBuffer::union(keys.logical_nulls().as_ref(), value_nulls.as_ref());
        let ranks = self.ranks.convert_columns(&[sort_key(keys)?])?;
        let mut improved = Vec::new();
        for (row, (rank, &group)) in ranks.iter().zip(groups).enumerate() {
            let best = &mut self.groups[group].rank;
            if (best.is_empty() || rank.data() < best.as_slice())
                && skipped.as_ref().is_none_or(|it| it.is_valid(row))
            {
                self.heap_bytes -= best.capacity();
                rank.data().clone_into(best);
                self.heap_bytes += best.capacity();
                improved.push(row as u32);
            }
        }
        // Only the rows that still lead have their values copied.
        improved.retain(|&row| {
            self.groups[groups[row as usize]].rank == ranks.row(row as usize).data()
        });
        let improved = UInt32Array::from(improved);
        let pairs = values.iter().map(|column| take(column, &improved, None));
        let pairs = (self.pairs).convert_columns(&pairs.collect::<Result<Vec<_>, _>>()?)?;
        for (pair, &row) in pairs.iter().zip(improved.values()) {
            let kept = &mut self.groups[groups[row as usize]].pair;
            self.heap_bytes -= kept.capacity();
            pair.data().clone_into(kept);
            self.heap_bytes += kept.capacity();
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let (winners, parser) = (emit_to.take_needed(&mut self.groups), self.pairs.parser());
        self.heap_bytes -= winners.iter().map(Winner::heap_bytes).sum::<usize>();
        let pairs = winners.iter().map(|winner| match winner.rank.is_empty() {
            true => self.nulls.row(),
            false => parser.parse(&winner.pair),
        });
        Ok(self.pairs.convert_rows(pairs)?)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        Ok(self.state(emit_to)?.swap_remove(0))
    }

    /// A row that the filter drops is one with no key.
    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut state = values.to_vec();
        if let Some((filter, keys)) = filter.zip(state.last_mut()) {
            let dropped = filter.iter().map(|kept| Some(kept != Some(true)));
            *keys = nullif(keys, &dropped.collect())?;
        }
        Ok(state)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Winner>() + self.heap_bytes
    }
}
