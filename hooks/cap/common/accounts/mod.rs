//! What one process has on each GPU. This is pure: it calls neither the driver nor the system.
//!
//! Memory is counted in blocks, and a block is charged for as long as it has a reference. A reference
//! belongs either to a name by which the program knows the block, or to a call that is under way.

#[cfg(test)]
mod tests;

use crate::terms::Gpu;
use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::vec::Vec;
use core::ops::Range;

/// CUDA's number for a GPU in this process.
pub type Device = i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Context {
    Primary(Device),
    Created(u64),
}

/// Memory that the driver keeps for reuse, and whose size only the driver knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cache {
    Pool(u64),
    Graphs(Device),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    /// A pointer into a pool is a name of the pool's block.
    Pointer(u64),
    Array(u64),
    MipmappedArray(u64),
    /// From `cuMemCreate`.
    Handle(u64),
    /// The address at which a handle's memory is mapped.
    Mapping(u64),
    Cache(Cache),
    Context(Context),
    /// What a context's `CUlimit` takes beyond its default.
    Limit(Context, u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    pub gpu: Gpu,
    pub bytes: u64,
    /// NVML's figure for a process leaves managed memory out.
    pub managed: bool,
    /// The context whose end frees it, if there is one.
    pub owner: Option<Context>,
}

impl Memory {
    /// Memory that outlives every context.
    pub fn unowned(gpu: Gpu, bytes: u64) -> Self {
        Self {
            gpu,
            bytes,
            managed: false,
            owner: None,
        }
    }
}

/// The reference of a call that is under way. It must be given to `name` or to `release`.
#[derive(Debug)]
#[must_use]
pub struct Reference(BlockId);

/// A moment at which no call was under way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lull(u64);

type BlockId = u64;

struct Block {
    memory: Memory,
    references: usize,
}

struct Named {
    block: BlockId,
    /// A handle that was retained has to be released that many more times.
    times: usize,
}

/// The sums are wide, so that no sizes can overflow them.
#[derive(Clone, Copy, Default)]
struct Totals {
    counted: u128,
    managed: u128,
    /// What NVML shows beyond `counted`, such as modules and stacks.
    hidden: u128,
}

#[derive(Default)]
pub struct Accounts {
    blocks: BTreeMap<BlockId, Block>,
    names: BTreeMap<Name, Named>,
    totals: BTreeMap<Gpu, Totals>,
    calls_under_way: usize,
    /// It also gives each block its ID.
    calls_begun: u64,
}

impl Accounts {
    /// All that this process is charged on a GPU.
    pub fn charge(&self, gpu: Gpu) -> u64 {
        let totals = self.totals.get(&gpu).copied().unwrap_or_default();
        u64::try_from(totals.counted + totals.managed + totals.hidden).unwrap_or(u64::MAX)
    }

    pub fn find(&self, name: Name) -> Option<Memory> {
        Some(self.blocks.get(&self.names.get(&name)?.block)?.memory)
    }

    /// Charges for a new block.
    pub fn open(&mut self, memory: Memory) -> Reference {
        let id = self.calls_begun;
        *self.total_for(memory) += u128::from(memory.bytes);
        let references = 1;
        self.blocks.insert(id, Block { memory, references });
        self.begin_call(id)
    }

    /// Gives a call one more reference to a block.
    pub fn share(&mut self, name: Name) -> Option<Reference> {
        let id = self.names.get(&name)?.block;
        self.blocks.get_mut(&id)?.references += 1;
        Some(self.begin_call(id))
    }

    /// Hands a name's reference to a call. The block stays charged, and the name is free for reuse.
    pub fn take(&mut self, name: Name) -> Option<Reference> {
        let Entry::Occupied(mut named) = self.names.entry(name) else {
            return None;
        };
        let id = named.get().block;
        named.get_mut().times -= 1;
        if named.get().times == 0 {
            named.remove();
        }
        Some(self.begin_call(id))
    }

    /// Hands a call's reference to a name.
    pub fn name(&mut self, reference: Reference, name: Name) {
        let block = self.end_call(reference);
        if let Some(named) = self.names.get_mut(&name)
            && named.block == block
        {
            named.times += 1;
            return;
        }
        // If the driver gives a name out again, its old block was freed in some way that we missed.
        if let Some(old) = self.names.insert(name, Named { block, times: 1 }) {
            self.drop_references(old.block, old.times);
        }
    }

    pub fn release(&mut self, reference: Reference) {
        let block = self.end_call(reference);
        self.drop_references(block, 1);
    }

    pub fn resize(&mut self, name: Name, bytes: u64) {
        let named = self.names.get(&name);
        let Some(block) = named.and_then(|named| self.blocks.get_mut(&named.block)) else {
            return;
        };
        let before = block.memory;
        block.memory.bytes = bytes;
        let total = self.total_for(before);
        *total = *total - u128::from(before.bytes) + u128::from(bytes);
        // A figure that NVML gave meanwhile may be from before the change.
        self.calls_begun += 1;
    }

    /// Whether a pointer is all that keeps the memory of a pool which has been destroyed.
    pub fn is_last_of_a_pool(&self, pointer: Name) -> bool {
        let block = self
            .names
            .get(&pointer)
            .and_then(|named| self.blocks.get(&named.block));
        block.is_some_and(|Block { memory, references }| {
            *references == 1 && memory.owner.is_none() && !memory.managed
        })
    }

    /// The names of all that ends with a context.
    pub fn owned_by(&self, context: Context) -> Vec<Name> {
        let mut names: Vec<Name> = self.names.keys().copied().collect();
        names.retain(|name| self.find(*name).and_then(|memory| memory.owner) == Some(context));
        names
    }

    /// The mappings that start in a range of addresses.
    pub fn mappings_in(&self, addresses: Range<u64>) -> Vec<Name> {
        let range =
            Name::Mapping(addresses.start)..Name::Mapping(addresses.end.max(addresses.start));
        self.names.range(range).map(|(name, _)| *name).collect()
    }

    /// The mapping that an address lies in.
    pub fn mapping_at(&self, address: u64) -> Option<Name> {
        let mut earlier = self.names.range(Name::Mapping(0)..=Name::Mapping(address));
        let (&Name::Mapping(start), _) = earlier.next_back()? else {
            return None;
        };
        if address - start >= self.find(Name::Mapping(start))?.bytes {
            return None;
        }
        Some(Name::Mapping(start))
    }

    /// `None` while a call is under way, since NVML may or may not count that call's memory yet.
    pub fn lull(&self) -> Option<Lull> {
        if self.calls_under_way > 0 {
            return None;
        }
        Some(Lull(self.calls_begun))
    }

    /// Takes in NVML's figure for this process, unless a call has begun since `lull`.
    pub fn reconcile(&mut self, gpu: Gpu, measured: u64, lull: Lull) {
        if self.lull() != Some(lull) {
            return;
        }
        self.lower_contexts(gpu, measured);
        let totals = self.totals.entry(gpu).or_default();
        totals.hidden = u128::from(measured).saturating_sub(totals.counted);
    }

    /// A context is charged an estimate at first. A figure that leaves nothing for it is not believed.
    fn lower_contexts(&mut self, gpu: Gpu, measured: u64) {
        let counted = self.totals.get(&gpu).map_or(0, |totals| totals.counted);
        let Ok(excess @ 1..) = u64::try_from(counted.saturating_sub(measured.into())) else {
            return;
        };
        let contexts = self.contexts_on(gpu);
        let estimate: u64 = contexts.iter().map(|(_, bytes)| bytes).sum();
        if excess >= estimate {
            return;
        }
        let each = (estimate - excess).div_ceil(contexts.len() as u64);
        for (name, _) in contexts {
            self.resize(name, each);
        }
    }

    /// Each context's name, with what it is charged.
    fn contexts_on(&self, gpu: Gpu) -> Vec<(Name, u64)> {
        let first = Name::Context(Context::Primary(Device::MIN));
        let last = Name::Context(Context::Created(u64::MAX));
        let mut contexts = Vec::new();
        for (&name, _) in self.names.range(first..=last) {
            if let Some(memory) = self.find(name)
                && memory.gpu == gpu
            {
                contexts.push((name, memory.bytes));
            }
        }
        contexts
    }

    fn begin_call(&mut self, block: BlockId) -> Reference {
        self.calls_begun += 1;
        self.calls_under_way += 1;
        Reference(block)
    }

    fn end_call(&mut self, reference: Reference) -> BlockId {
        self.calls_under_way -= 1;
        reference.0
    }

    fn drop_references(&mut self, id: BlockId, count: usize) {
        let Entry::Occupied(mut block) = self.blocks.entry(id) else {
            return;
        };
        block.get_mut().references -= count;
        if block.get().references == 0 {
            let memory = block.remove().memory;
            *self.total_for(memory) -= u128::from(memory.bytes);
        }
    }

    fn total_for(&mut self, memory: Memory) -> &mut u128 {
        let totals = self.totals.entry(memory.gpu).or_default();
        if memory.managed {
            return &mut totals.managed;
        }
        &mut totals.counted
    }
}
