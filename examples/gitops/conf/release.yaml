params: {tag: "1.4"}
