# @package _global_
nodes: 2
