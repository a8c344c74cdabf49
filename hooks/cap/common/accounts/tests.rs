use super::*;
use proptest::prelude::*;

const PRIMARY: Context = Context::Primary(0);

fn add(accounts: &mut Accounts, name: Name, memory: Memory) {
    let reference = accounts.open(memory);
    accounts.name(reference, name);
}

fn alias(accounts: &mut Accounts, known: Name, new: Name) {
    if let Some(reference) = accounts.share(known) {
        accounts.name(reference, new);
    }
}

fn remove(accounts: &mut Accounts, name: Name) {
    if let Some(reference) = accounts.take(name) {
        accounts.release(reference);
    }
}

#[test]
fn a_handles_memory_lasts_until_every_reference_and_mapping_is_gone() {
    let mut accounts = Accounts::default();
    add(&mut accounts, Name::Handle(7), Memory::unowned(0, 100));
    alias(&mut accounts, Name::Handle(7), Name::Mapping(1000));
    alias(&mut accounts, Name::Mapping(1000), Name::Handle(7));
    assert_eq!(accounts.mapping_at(1099), Some(Name::Mapping(1000)));
    assert_eq!(accounts.mapping_at(1100), None);
    assert_eq!(accounts.mappings_in(0..1000), []);
    assert_eq!(accounts.mappings_in(0..1001), [Name::Mapping(1000)]);
    for name in [Name::Handle(7), Name::Mapping(1000), Name::Handle(7)] {
        assert_eq!(accounts.charge(0), 100);
        remove(&mut accounts, name);
    }
    assert_eq!(accounts.charge(0), 0);
}

#[test]
fn an_address_can_be_given_out_again_while_its_free_is_still_under_way() {
    let mut accounts = Accounts::default();
    add(&mut accounts, Name::Pointer(1), Memory::unowned(0, 100));
    let being_freed = accounts.take(Name::Pointer(1)).unwrap();
    add(&mut accounts, Name::Pointer(1), Memory::unowned(0, 30));
    assert_eq!(accounts.charge(0), 130);
    accounts.release(being_freed);
    assert_eq!(accounts.charge(0), 30);
}

#[test]
fn a_context_owns_only_what_was_charged_to_it() {
    let mut accounts = Accounts::default();
    for (address, owner) in [
        (1, Some(PRIMARY)),
        (2, Some(Context::Created(9))),
        (3, None),
    ] {
        let memory = Memory {
            owner,
            ..Memory::unowned(0, 1)
        };
        add(&mut accounts, Name::Pointer(address), memory);
    }
    assert_eq!(accounts.owned_by(PRIMARY), [Name::Pointer(1)]);
}

#[test]
fn what_nvml_shows_beyond_the_count_is_charged_beside_managed_memory() {
    let mut accounts = Accounts::default();
    add(&mut accounts, Name::Pointer(1), Memory::unowned(0, 100));
    let managed = Memory {
        managed: true,
        ..Memory::unowned(0, 50)
    };
    add(&mut accounts, Name::Pointer(2), managed);
    for (measured, charge) in [(130, 180), (110, 160), (0, 150)] {
        accounts.reconcile(0, measured, accounts.lull().unwrap());
        assert_eq!(accounts.charge(0), charge);
    }
}

#[test]
fn nvml_corrects_a_contexts_charge_both_ways_unless_its_figure_leaves_nothing_for_it() {
    let mut accounts = Accounts::default();
    add(
        &mut accounts,
        Name::Context(PRIMARY),
        Memory::unowned(0, 768),
    );
    add(&mut accounts, Name::Pointer(1), Memory::unowned(0, 100));
    for (measured, charge) in [(0, 868), (100, 868), (622, 622), (900, 900), (622, 622)] {
        accounts.reconcile(0, measured, accounts.lull().unwrap());
        assert_eq!(accounts.charge(0), charge);
    }
    remove(&mut accounts, Name::Context(PRIMARY));
    assert_eq!(accounts.charge(0), 100);
}

#[test]
fn a_figure_that_overlaps_a_call_is_discarded() {
    let mut accounts = Accounts::default();
    let lull = accounts.lull().unwrap();
    let reference = accounts.open(Memory::unowned(0, 100));
    assert_eq!(accounts.lull(), None);
    accounts.release(reference);
    accounts.reconcile(0, 100, lull);
    assert_eq!(accounts.charge(0), 0);
}

#[derive(Clone, Debug)]
enum Move {
    Add(Name, Memory),
    Alias(Name, Name),
    Remove(Name),
    FailToRemove(Name),
    FailToAdd(Memory),
    Resize(Name, u64),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let name = || (0..8u64).prop_map(Name::Handle);
    let bytes = || prop_oneof![9 => 0..1000u64, 1 => any::<u64>()];
    let memory = || {
        (0..2usize, bytes(), any::<bool>()).prop_map(|(gpu, bytes, managed)| Memory {
            managed,
            ..Memory::unowned(gpu, bytes)
        })
    };
    let one = prop_oneof![
        (name(), memory()).prop_map(|(name, memory)| Move::Add(name, memory)),
        (name(), name()).prop_map(|(known, new)| Move::Alias(known, new)),
        name().prop_map(Move::Remove),
        name().prop_map(Move::FailToRemove),
        memory().prop_map(Move::FailToAdd),
        (name(), bytes()).prop_map(|(name, bytes)| Move::Resize(name, bytes)),
    ];
    prop::collection::vec(one, 0..80)
}

/// Keeps no sums or counts. A block is in use if some name in the list points at it.
#[derive(Default)]
struct Model {
    blocks: Vec<Memory>,
    names: Vec<(Name, usize)>,
}

impl Model {
    fn block_of(&self, wanted: Name) -> Option<usize> {
        let (_, block) = self.names.iter().find(|(name, _)| *name == wanted)?;
        Some(*block)
    }

    fn name(&mut self, new: Name, new_block: usize) {
        self.names
            .retain(|(name, block)| *name != new || *block == new_block);
        self.names.push((new, new_block));
    }

    fn apply(&mut self, next: &Move) -> Option<()> {
        match *next {
            Move::Add(name, memory) => {
                self.blocks.push(memory);
                self.name(name, self.blocks.len() - 1);
            }
            Move::Alias(known, new) => self.name(new, self.block_of(known)?),
            Move::Remove(gone) => {
                let at = self.names.iter().position(|(name, _)| *name == gone)?;
                self.names.remove(at);
            }
            Move::Resize(name, bytes) => {
                let block = self.block_of(name)?;
                self.blocks[block].bytes = bytes;
            }
            Move::FailToRemove(_) | Move::FailToAdd(_) => {}
        }
        Some(())
    }

    fn charge(&self, gpu: Gpu) -> u64 {
        let mut charge: u64 = 0;
        for (at, memory) in self.blocks.iter().enumerate() {
            if memory.gpu == gpu && self.names.iter().any(|(_, block)| *block == at) {
                charge = charge.saturating_add(memory.bytes);
            }
        }
        charge
    }
}

fn apply(accounts: &mut Accounts, next: &Move) {
    match *next {
        Move::Add(name, memory) => add(accounts, name, memory),
        Move::Alias(known, new) => alias(accounts, known, new),
        Move::Remove(name) => remove(accounts, name),
        Move::FailToRemove(name) => {
            if let Some(reference) = accounts.take(name) {
                accounts.name(reference, name);
            }
        }
        Move::FailToAdd(memory) => {
            let reference = accounts.open(memory);
            accounts.release(reference);
        }
        Move::Resize(name, bytes) => accounts.resize(name, bytes),
    }
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn the_charge_is_always_the_sum_of_the_blocks_that_have_a_name(moves in moves()) {
        let mut accounts = Accounts::default();
        let mut model = Model::default();
        for next in &moves {
            apply(&mut accounts, next);
            model.apply(next);
            for gpu in 0..2 {
                prop_assert_eq!(accounts.charge(gpu), model.charge(gpu));
            }
        }
    }

    #[test]
    fn once_every_name_is_gone_nothing_is_charged_or_kept(moves in moves()) {
        let mut accounts = Accounts::default();
        for next in &moves {
            apply(&mut accounts, next);
        }
        while let Some((&name, _)) = accounts.names.first_key_value() {
            remove(&mut accounts, name);
        }
        prop_assert_eq!([accounts.charge(0), accounts.charge(1)], [0, 0]);
        prop_assert!(accounts.blocks.is_empty() && accounts.lull().is_some());
    }
}
