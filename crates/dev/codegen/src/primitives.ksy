  counted_string:
    seq:
      - id: len_value
        type: s4
        valid:
          min: 0
          max: _io.size - _io.pos
      - id: value
        type: str
        size: len_value
        encoding: UTF-8
  counted_bytes:
    seq:
      - id: len_value
        type: s4
        valid:
          min: 0
          max: _io.size - _io.pos
      - id: value
        size: len_value
  roaring_bitmap:
    doc: The portable 32-bit Roaring format, with each container left as bytes.
    seq:
      - id: cookie
        type: u4le
        valid:
          expr: _ == 12346 or (_ & 0xffff) == 12347
      - id: plain_count
        type: u4le
        if: not has_runs
        valid:
          max: 65536
      - id: run_flags
        size: (num_containers + 7) / 8
        if: has_runs
      - id: descriptions
        type: roaring_description
        repeat: expr
        repeat-expr: num_containers
      - id: offsets
        size: 4 * num_containers
        if: not has_runs or num_containers >= 4
      - id: containers
        type: roaring_container(has_runs and (run_flags[_index / 8] & (1 << (_index % 8))) != 0, descriptions[_index].cardinality_minus_1 + 1)
        repeat: expr
        repeat-expr: num_containers
    instances:
      has_runs:
        value: cookie != 12346
      num_containers:
        value: 'has_runs ? (cookie >> 16) + 1 : plain_count'
  roaring_description:
    seq:
      - id: key
        type: u2le
      - id: cardinality_minus_1
        type: u2le
  roaring_container:
    params:
      - id: is_runs
        type: bool
      - id: cardinality
        type: s4
    seq:
      - id: run_count
        type: u2le
        if: is_runs
      - id: content
        size: 'is_runs ? 4 * run_count : cardinality > 4096 ? 8192 : 2 * cardinality'
