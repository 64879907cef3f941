//! What the planner knew of an exchange's rows, which the library's encoding leaves out. A window
//! relies on it: no sort is planned by a column that is constant, or equal to one sorted already.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{AcrossPartitions, ConstExpr, EquivalenceProperties};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_proto::physical_plan::from_proto::parse_physical_sort_exprs;
use datafusion_proto::physical_plan::to_proto::serialize_physical_sort_exprs;
use datafusion_proto::physical_plan::{PhysicalPlanDecodeContext, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalSortExprNodeCollection};
use prost::Message;

use super::Codec;
use crate::plan::{Plan, RelayExec};

#[derive(Message)]
pub(super) struct Known {
    #[prost(message, repeated, tag = 1)]
    classes: Vec<Class>,
    #[prost(message, repeated, tag = 2)]
    orderings: Vec<PhysicalSortExprNodeCollection>,
}

/// Expressions that are equal in every row.
#[derive(Message)]
struct Class {
    #[prost(message, repeated, tag = 1)]
    members: Vec<PhysicalExprNode>,
    /// If they are constant: whether every partition has the same value.
    #[prost(bool, optional, tag = 2)]
    is_uniform: Option<bool>,
}

impl Known {
    pub fn of(exchange: &Plan, codec: &Codec) -> Result<Self> {
        let known = exchange.equivalence_properties();
        let constants = known.constants();
        let mut classes = Vec::new();
        for class in known.eq_group().iter() {
            let constant = constants.iter().find(|it| class.contains(&it.expr));
            let members = class.iter();
            let members = members.map(|it| codec.physical_expr_to_proto(it, codec));
            classes.push(Class {
                members: members.collect::<Result<_>>()?,
                is_uniform: constant
                    .map(|it| matches!(it.across_partitions, AcrossPartitions::Uniform(_))),
            });
        }
        let orderings = known.oeq_class().iter().map(|ordering| {
            let keys = serialize_physical_sort_exprs(ordering.iter().cloned(), codec, codec)?;
            Ok(PhysicalSortExprNodeCollection {
                physical_sort_expr_nodes: keys,
            })
        });
        Ok(Self {
            orderings: orderings.collect::<Result<_>>()?,
            classes,
        })
    }

    /// `exchange`, of which all this is known again.
    pub fn restore(self, exchange: Plan, task: &TaskContext, codec: &Codec) -> Result<Plan> {
        if self.classes.is_empty() && self.orderings.is_empty() {
            return Ok(exchange);
        }
        let schema = exchange.schema();
        let context = PhysicalPlanDecodeContext::new(task, codec);
        let mut known = EquivalenceProperties::new(schema.clone());
        for class in &self.classes {
            let members = class.members.iter();
            let members = members.map(|it| codec.proto_to_physical_expr(it, &schema, &context));
            let members = members.collect::<Result<Vec<_>>>()?;
            for pair in members.windows(2) {
                known.add_equal_conditions(pair[0].clone(), pair[1].clone())?;
            }
            let across = class.is_uniform.map(|is_uniform| match is_uniform {
                true => AcrossPartitions::Uniform(None),
                false => AcrossPartitions::Heterogeneous,
            });
            let constant = members.first().cloned().zip(across);
            let is_new = |(member, _): &(_, _)| known.is_expr_constant(member).is_none();
            let constant = constant.filter(is_new);
            known.add_constants(constant.map(|(member, across)| ConstExpr::new(member, across)))?;
        }
        for ordering in &self.orderings {
            let keys = &ordering.physical_sort_expr_nodes;
            known.add_ordering(parse_physical_sort_exprs(keys, &context, &schema, codec)?);
        }
        Ok(Arc::new(RelayExec::knowing(exchange, known)))
    }
}
