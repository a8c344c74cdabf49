//! Why a card was chosen before others that fit.

use std::fmt;

/// The weightiest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    NoOtherFits,
    PassesNoWaiter,
    Reserved,
    NotReservedSoon,
    RoomToGrow,
    HardLimit,
    Library,
    KeepsWhole,
    Largest,
    Quiet,
    SparesLarge,
    LessBusy,
    Tightest,
    MostRoom,
    GrowsFurthest,
    BestConnected,
    FirstOfEquals,
}

/// Each is a clause that follows "because".
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoOtherFits => "no other GPU fits",
            Self::PassesNoWaiter => "no job in the queue is waiting for it",
            Self::Reserved => "it is reserved for you",
            Self::NotReservedSoon => "the work could not run into a reservation there",
            Self::RoomToGrow => "the share could grow to its ceiling there",
            Self::HardLimit => "the driver can enforce the share there",
            Self::Library => "the capping library can enforce the share there",
            Self::KeepsWhole => "that keeps idle GPUs whole",
            Self::Largest => "a fraction of a smaller GPU would be less memory",
            Self::Quiet => "the host is quiet enough for a share to have a GPU to itself",
            Self::SparesLarge => "that keeps the last large GPU whole",
            Self::LessBusy => "it is less busy",
            Self::Tightest => "it is the tightest fit",
            Self::MostRoom => "it has the most room",
            Self::GrowsFurthest => {
                "it has the most room to grow, allowing for how busy each GPU is"
            }
            Self::BestConnected => "the links between the chosen GPUs are the fastest",
            Self::FirstOfEquals => "it is the first among equals",
        })
    }
}
