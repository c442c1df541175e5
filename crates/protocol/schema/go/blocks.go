// Code generated from protocol.json by `cargo xtask codegen`. DO NOT EDIT.

package protocol

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
)

// DefaultSubDirs is how many subdirectories Spark makes in each local directory by default.
const DefaultSubDirs = 64

const separator = "_"

var partPattern = regexp.MustCompile("^(?:" + "0|[1-9][0-9]*" + ")$")

// BlockID is the name of a block, in any of its forms. Ids can be compared, and be keys of maps.
type BlockID interface {
	fmt.Stringer
	isBlockID()
}

// ParseBlockID is the reverse of String. It refuses any other spelling.
func ParseBlockID(text string) (BlockID, error) {
	switch prefix, parts := splitBlockID(text); {
	case prefix == "shuffle" && len(parts) == 3 &&
		parts[0] <= math.MaxInt32 && parts[2] <= math.MaxInt32:
		return ShuffleBlockID{int32(parts[0]), int64(parts[1]), int32(parts[2])}, nil
	case prefix == "shuffle" && len(parts) == 4 &&
		parts[0] <= math.MaxInt32 && parts[2] <= math.MaxInt32 && parts[3] <= math.MaxInt32 && parts[3] >= parts[2]:
		return ShuffleBlockBatchID{int32(parts[0]), int64(parts[1]), int32(parts[2]), int32(parts[3])}, nil
	case prefix == "rdd" && len(parts) == 2 &&
		parts[0] <= math.MaxInt32 && parts[1] <= math.MaxInt32:
		return RDDBlockID{int32(parts[0]), int32(parts[1])}, nil
	case prefix == "shufflePush" && len(parts) == 4 &&
		parts[0] <= math.MaxInt32 && parts[1] <= math.MaxInt32 && parts[2] <= math.MaxInt32 && parts[3] <= math.MaxInt32:
		return ShufflePushBlockID{int32(parts[0]), int32(parts[1]), int32(parts[2]), int32(parts[3])}, nil
	case prefix == "shuffleChunk" && len(parts) == 4 &&
		parts[0] <= math.MaxInt32 && parts[1] <= math.MaxInt32 && parts[2] <= math.MaxInt32 && parts[3] <= math.MaxInt32:
		return ShuffleBlockChunkID{int32(parts[0]), int32(parts[1]), int32(parts[2]), int32(parts[3])}, nil
	}
	return nil, fmt.Errorf("%.100q is not a block id", text)
}

// splitBlockID gives no parts if one of them is not a number.
func splitBlockID(text string) (prefix string, parts []int64) {
	prefix, rest, _ := strings.Cut(text, separator)
	for _, word := range strings.Split(rest, separator) {
		part, err := strconv.ParseInt(word, 10, 64)
		if err != nil || !partPattern.MatchString(word) {
			return prefix, nil
		}
		parts = append(parts, part)
	}
	return prefix, parts
}

func spell(text string, parts ...int64) string {
	for _, part := range parts {
		text += separator + strconv.FormatInt(part, 10)
	}
	return text
}

// FilePath is where an executor keeps the file of this name. The directory is left as it is spelled.
func FilePath(localDirs []string, subDirs int, name string) (string, error) {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\\\x00") {
		return "", fmt.Errorf("%.100q is not a plain file name", name)
	}
	if len(localDirs) == 0 || subDirs < 1 {
		return "", errors.New("the executor has no local directories, or no subdirectories")
	}
	hash, count := nameHash(name), len(localDirs)
	return fmt.Sprintf("%s/%02x/%s", localDirs[hash%count], hash/count%subDirs, name), nil
}

func nameHash(name string) int {
	hash := int32(0)
	for _, unit := range utf16.Encode([]rune(name)) {
		hash = hash*31 + int32(unit)
	}
	if hash < 0 {
		hash = -hash
	}
	// The one value with no magnitude is still negative, and becomes 0.
	return int(hash & math.MaxInt32)
}

// ShuffleBlockID is a BlockID. One partition of a map task's output.
type ShuffleBlockID struct {
	// The shuffle.
	ShuffleID int32
	// The attempt id of the map task.
	MapID int64
	// The partition.
	ReduceID int32
}

func (ShuffleBlockID) isBlockID() {}

// String spells the id as Spark does.
func (id ShuffleBlockID) String() string {
	return spell("shuffle", int64(id.ShuffleID), int64(id.MapID), int64(id.ReduceID))
}

// ShuffleBlockBatchID is a BlockID. Neighbouring partitions of a map task's output, joined.
type ShuffleBlockBatchID struct {
	// The shuffle.
	ShuffleID int32
	// The attempt id of the map task.
	MapID int64
	// The first partition.
	StartReduceID int32
	// One past the last partition.
	EndReduceID int32
}

func (ShuffleBlockBatchID) isBlockID() {}

// String spells the id as Spark does.
func (id ShuffleBlockBatchID) String() string {
	return spell("shuffle", int64(id.ShuffleID), int64(id.MapID), int64(id.StartReduceID), int64(id.EndReduceID))
}

// RDDBlockID is a BlockID. A partition of an RDD that is cached on disk.
type RDDBlockID struct {
	// The RDD.
	RDDID int32
	// The partition.
	Split int32
}

func (RDDBlockID) isBlockID() {}

// String spells the id as Spark does.
func (id RDDBlockID) String() string {
	return spell("rdd", int64(id.RDDID), int64(id.Split))
}

// ShufflePushBlockID is a BlockID. A block that was pushed to be merged.
type ShufflePushBlockID struct {
	// The shuffle.
	ShuffleID int32
	// The attempt at merging that shuffle.
	ShuffleMergeID int32
	// The partition number of the map task.
	MapIndex int32
	// The partition.
	ReduceID int32
}

func (ShufflePushBlockID) isBlockID() {}

// String spells the id as Spark does.
func (id ShufflePushBlockID) String() string {
	return spell("shufflePush", int64(id.ShuffleID), int64(id.ShuffleMergeID), int64(id.MapIndex), int64(id.ReduceID))
}

// ShuffleBlockChunkID is a BlockID. A piece of a merged partition.
type ShuffleBlockChunkID struct {
	// The shuffle.
	ShuffleID int32
	// The attempt at merging that shuffle.
	ShuffleMergeID int32
	// The partition.
	ReduceID int32
	// The piece, from 0.
	ChunkID int32
}

func (ShuffleBlockChunkID) isBlockID() {}

// String spells the id as Spark does.
func (id ShuffleBlockChunkID) String() string {
	return spell("shuffleChunk", int64(id.ShuffleID), int64(id.ShuffleMergeID), int64(id.ReduceID), int64(id.ChunkID))
}

// DataFile is the name of this file: The partitions of a map task, back to back.
func DataFile(shuffleID int32, mapID int64) string {
	return fmt.Sprintf("shuffle_%v_%v_0.data", shuffleID, mapID)
}

// IndexFile is the name of this file: The offset of each partition in the data file, then that file's size.
func IndexFile(shuffleID int32, mapID int64) string {
	return fmt.Sprintf("shuffle_%v_%v_0.index", shuffleID, mapID)
}

// ChecksumFile is the name of this file: The unsigned 32-bit checksum of each partition. It may be absent.
func ChecksumFile(shuffleID int32, mapID int64, algorithm string) string {
	return fmt.Sprintf("shuffle_%v_%v_0.checksum.%v", shuffleID, mapID, algorithm)
}

// RDDFile is the name of this file: A cached partition, whole.
func RDDFile(rddID int32, split int32) string {
	return fmt.Sprintf("rdd_%v_%v", rddID, split)
}
