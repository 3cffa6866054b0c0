import re
from pathlib import Path

import pytest

from longrein import ConfigError
from longrein.report import reference_file


def read(text):
    Path("scores.csv").write_bytes(text.encode())
    return reference_file.read(Path("scores.csv"))


@pytest.mark.parametrize(
    "text",
    [
        "env,low,high\nAnt,-0.5,1234.5\nPong,2,3000\n",
        "env;low;high\r\nAnt;-0.5;1234.5\r\nPong;2;3000\r\n",
        "env\tlow\thigh\nAnt\t-.5\t1234.5\nPong\t2.000\t3e3\n",
        ',High,source,Env,low,\n0,1234.5,"ours; see a, b",Ant,-0.5,\n1,3000,,Pong,2,\n',
        "env;low;high\nAnt;-0,5;1234,5\nPong;2,000;3000\n",
        "env;low;high\nAnt;\N{MINUS SIGN}0,5;1.234,5\nPong;2;3.000\n",
        "env;low;high\nAnt;-0,5;1\N{NO-BREAK SPACE}234,5\nPong;2;3 000\n",
        'env,low,high\nAnt,-0.5,"1,234.5"\nPong,2,"3,000"\n',
        "sep=;\nScores, from the paper;;\n;;\nenv;low;high\nAnt;-0.5;1234.5\n\nPong;2;3000\nSource: table 2\n",
    ],
)
def test_each_way_of_writing_the_table_gives_the_same_scores(text):
    assert read(text) == {"Ant": (-0.5, 1234.5), "Pong": (2, 3000)}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("env;low;high\n\nAnt;0;3,234\n", "line 3: '3,234' could mean 3.234 or 3234"),
        ("env;low;high\nAnt;0;3.234\n", "line 2: '3.234' could mean 3.234 or 3234"),
        ("env\tlow\thigh\nAnt\t0,5\t1.5\nPong\t0\t3,234\n", "line 3: '3,234' could mean"),
        ("env,low,high,\nAnt,0,3,234\n", "line 2 has more cells than the header"),
        ("env,low,high\nAnt,0,nan\n", "line 2: 'nan' is not a number"),
        ("env,low,high\nAnt,0\n", "line 2: '' is not a number"),
        ("env,low,high\nAnt,2,1\n", "line 2: low should be below high"),
        ("env,low,high\n,0,1\n", "line 2 has scores, but names no env"),
        ("env,low,high\nAnt,0,1\nAnt,0,2\n", "line 3: Ant has other scores"),
        ("env,low,high,high\nAnt,0,1,2\n", "two columns named high"),
        ("env,random,human\nAnt,0,1\n", "names the columns env, low and high"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_line_and_the_value(text, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        read(text)
